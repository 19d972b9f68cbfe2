"""Our own cases, for the uses of PCA whose tests cannot be had.

pyod ships no tests, and MNE's tests of these two functions read recordings that it does not ship.
Each case records its answers, which `compare_clients.py` requires to be the same under the patch.
"""

import mne
import pytest
from mne.decoding import UnsupervisedSpatialFilter
from pyod.models import kpca, pca
from sklearn.datasets import load_wine
from sklearn.decomposition import PCA
from sklearn.preprocessing import scale

X = scale(load_wine().data)
TRIALS = X[:170].reshape(10, 17, 13).transpose(0, 2, 1)


@pytest.mark.parametrize(
    "detector",
    [
        pca.PCA(),
        pca.PCA(5, whiten=True, standardization=False),
        pca.PCA(0.9, n_selected_components=3, weighted=False),
        kpca.KPCA(n_components=5, random_state=0),
        kpca.KPCA(n_components=5, sampling=True, subset_size=60, random_state=0),
    ],
)
def test_pyod(detector, record_property):
    record_property("scores", detector.fit(X[::2]).decision_function(X[1::2]).tolist())
    record_property("labels", detector.predict(X[1::2]).tolist())


def test_mne_spatial_filter(record_property):
    spatial = UnsupervisedSpatialFilter(PCA(4))
    record_property("sources", (sources := spatial.fit_transform(TRIALS)).tolist())
    record_property("rebuilt", spatial.inverse_transform(sources).tolist())


def test_mne_covariance(record_property):
    epochs = mne.EpochsArray(TRIALS * 1e-6, mne.create_info(13, 100.0, "eeg"))
    covariance = mne.compute_covariance(epochs, method="pca", rank="full")
    record_property("covariance", covariance.data.tolist())
