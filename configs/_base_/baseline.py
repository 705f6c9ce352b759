_base_ = "recipe.py"

# In float32: MMDetection's heads would decode boxes in bfloat16, with three significant digits.
optim_wrapper = dict(type="OptimWrapper", optimizer=dict(lr=3e-4))
