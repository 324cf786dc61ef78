sampling: balanced # half inside the human region, half outside
hues: [0, 20, 40, 60, 80, 100, 120, 140, 160, 180, 200, 220, 240, 260, 280, 300, 320, 340]
chromas: [5, 20, 60, 80]
lightness: 50
threshold: 1
formula: ciede2000 # or cie94
samples: 500
bits: float # or 8
gamut: clip # or extend
seed: 0
