"""The channel contract, its kinds, and ready-made reducers."""
