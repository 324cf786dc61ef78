"""A module for each library that encoders come from. `registry` imports one when a model needs it."""
