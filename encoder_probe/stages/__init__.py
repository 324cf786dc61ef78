"""The two kinds of stage, which load, resume, store and report what an experiment measures."""
