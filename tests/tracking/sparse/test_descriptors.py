import cv2
import numpy as np
from scipy import ndimage
from skimage import feature, filters
from skimage.measure import block_reduce

from mmship.tracking.patches import crop_patch
from mmship.tracking.sparse import descriptors

NOISE = np.random.default_rng(0).uniform(0, 255, (4, 32, 32))
PATCHES = ndimage.gaussian_filter(NOISE, 1.2, axes=(1, 2)).astype(np.float32)


def assert_matches(descriptor, compute_reference, tolerance):
    expected = np.array([np.ravel(compute_reference(patch.astype(float))) for patch in PATCHES])
    np.testing.assert_allclose(
        descriptor(PATCHES), expected, atol=tolerance * np.abs(expected).max()
    )


def test_hog_matches_skimage():
    assert_matches(
        descriptors.compute_hog_descriptor,
        lambda patch: feature.hog(patch, cells_per_block=(2, 2)),
        1e-4,
    )


def test_log_matches_scipy():
    def compute_reference(patch):
        return block_reduce(ndimage.gaussian_laplace(patch - patch.mean(), 1.4), 2, np.mean)

    assert_matches(descriptors.compute_log_descriptor, compute_reference, 1e-4)


def test_lbp_matches_skimage():
    def compute_reference(patch):
        codes = feature.local_binary_pattern((patch * 1e6).astype(int), 8, 1, "uniform")
        codes = np.pad(codes[1:-1, 1:-1], 1, constant_values=-1)  # Border pixels lack neighbors.
        return np.dstack([block_reduce(codes == code, 8, np.sum) for code in range(10)])

    assert_matches(descriptors.compute_lbp_descriptor, compute_reference, 1e-6)


def test_gabor_matches_skimage():
    def compute_reference(patch):
        responses = (
            filters.gabor(
                patch - patch.mean(),
                1 / 6,
                orientation * np.pi / 4,
                sigma_x=2.5,
                sigma_y=2.5,
                n_stds=5,
            )
            for orientation in range(4)
        )
        return [block_reduce(np.hypot(*response), 4, np.mean) for response in responses]

    assert_matches(descriptors.compute_gabor_descriptor, compute_reference, 1e-2)


def test_canny_matches_opencv():
    def compute_reference(patch):
        edges = cv2.Canny(cv2.normalize(patch, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U), 50, 150)
        return block_reduce(ndimage.gaussian_filter(edges.astype(float), 1), 2, np.mean)

    assert_matches(descriptors.compute_canny_descriptor, compute_reference, 1e-4)


def test_descriptors_have_unit_norm_unless_patch_is_constant():
    vectors = descriptors.compute_descriptors(
        np.stack([PATCHES[0], np.full((32, 32), 90, np.float32)]), [*descriptors.DESCRIPTORS]
    )
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=2), [[1, 0]] * 5, atol=1e-4)
    np.testing.assert_allclose(vectors.sum(axis=2), 0, atol=1e-4)


def test_crop_patch_aligns_with_pixel_grid():
    image = NOISE[0].astype(np.float32)
    np.testing.assert_allclose(
        crop_patch(image, np.array([14.0, 9, 20, 10]), (20, 10)), image[4:14, 4:24]
    )
    shrunk = crop_patch(image, np.array([16.0, 16, 32, 32]), (8, 8))
    np.testing.assert_allclose(shrunk, block_reduce(image, 4, np.mean), atol=1e-3)
