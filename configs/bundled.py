# The recipe of the `bundled` weights. docs/model-card.md has the command.
_base_ = "seaships/compact.py"

# A dataset is drawn in proportion to its weight times image_count ** 0.6.
dataset_weights = {
    "backgrounds": 0.25,
    "harbours": 6,  # The only source of tiny ships seen from high shore cameras.
    "helsinki": 0.5,
    "maritime": 0.9,
    "night": 1.1,
    "open-images": 1.1,
    "seaships-single-class": 0.8,
    "ship-types": 1.2,
    "vessels": 0.5,
    "waterscenes": 1.3,
    "waterside": 0.45,
    "yangtze-drone": 0.6,
}
load_pipeline = [dict(type="LoadImageFromFile"), dict(type="LoadAnnotations", with_bbox=True)]
mosaic = dict(
    type="ZoomOutMosaic",
    scale=(960, 544),
    grids=[(1, 1, 1), (2, 1, 1), (3, 1, 1), (2, 2, 2), (3, 2, 2), (3, 3, 2), (4, 4, 1)],
    tile_pipeline=[
        dict(type="DarknetColor", hue=0.03, saturation=1.6, exposure=1.5),
        dict(type="CameraFaults", prob=0.15),
    ],
)
train_dataloader = dict(
    batch_size=16,
    dataset=dict(
        _delete_=True,
        type="MultiImageMixDataset",
        dataset=dict(
            type="WeightedDataset",
            dataset={**_base_.train_dataloader.dataset, "pipeline": load_pipeline},
            weights=dataset_weights,
            size_exponent=0.6,
            epoch_size=1000,  # Mosaics, of six images on average.
        ),
        pipeline=[mosaic, dict(type="PackDetInputs")],
    ),
)
del dataset_weights, mosaic

model = dict(train_cfg=dict(assigner=dict(target_slack=0)))
optim_wrapper = dict(
    optimizer=dict(lr=3e-3), paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.5)))
)
custom_hooks = [
    *_base_.custom_hooks,
    dict(
        type="EMAHook",
        ema_type="ExpMomentumEMA",
        momentum=0.003,
        gamma=100,
        update_buffers=True,
        priority=49,
    ),
]
# Iteration-based, so that the warm-up stays short in a long run.
param_scheduler = [
    dict(type="LinearLR", start_factor=0.05, end=60, by_epoch=False),
    dict(type="CosineAnnealingLR", eta_min_ratio=0.02, end=100, convert_to_iter_based=True),
]
