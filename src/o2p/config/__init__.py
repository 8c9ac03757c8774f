"""The typed settings of a run, and their composition from Hydra overrides."""
