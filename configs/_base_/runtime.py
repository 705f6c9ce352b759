_base_ = "mmdet::_base_/default_runtime.py"

custom_imports = dict(imports=["mmship"])
randomness = dict(seed=0, diff_rank_seed=True)
default_hooks = dict(checkpoint=dict(max_keep_ckpts=2))
custom_hooks = [
    dict(type="SyncBuffersHook"),  # Every rank validates with the same norm statistics.
    dict(type="DivergenceHook"),
    dict(type="BestWeightsHook"),
    dict(type="CurvesHook"),
    dict(type="KeepMemoryHook"),
]
