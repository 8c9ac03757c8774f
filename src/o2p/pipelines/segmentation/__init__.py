"""Image -> proposals -> descriptors -> regressors -> model -> label maps. `plan.py` connects the stages."""
