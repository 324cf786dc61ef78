"""The parts of a report that the sections of several experiments share."""
