"""The life cycle of a row: two kinds of stage plan, load, resume, store and collect what an experiment measures."""
