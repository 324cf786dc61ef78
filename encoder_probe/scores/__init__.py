"""From what a stage declares to what a study says: who competes, who leads, and what training changed."""
