"""The ways to visit every cell of every window. They know nothing of maxima or averages."""
