sampling: balanced # half inside the human region, half outside
