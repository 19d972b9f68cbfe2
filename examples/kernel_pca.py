"""Kernel PCA separates concentric rings, and denoises digits."""

import common
import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits, make_circles

from fastpca import PCA, KernelPCA

options = common.parser(__doc__).parse_args()

top, bottom = (figure := plt.figure(figsize=(10, 8), layout="constrained")).subfigures(2)

rings, is_inner = make_circles(2000, factor=0.3, noise=0.06, random_state=0)
views = {
    "Data": rings,
    "PCA": PCA(2).fit_transform(rings),
    "Kernel PCA": KernelPCA(2, kernel="rbf", gamma=4).fit_transform(rings),
}
for axes, (title, points) in zip(top.subplots(1, 3), views.items(), strict=True):
    axes.scatter(*points.T, c=np.where(is_inner, "C1", "C0"), s=4)
    axes.set_title(title)

digits = load_digits().data / 16
training, clean = digits[:1500], digits[1500:]
noisy = clean + np.random.default_rng(0).normal(0, 0.25, clean.shape)
versions = {"Clean": clean, "Noisy": noisy}
for name, model in {
    "PCA": PCA(20),
    "Kernel PCA": KernelPCA(200, kernel="rbf", gamma=0.04),
}.items():
    versions[name] = model.fit(training).inverse_transform(model.transform(noisy))

for axes, (name, images) in zip(bottom.subplots(4), versions.items(), strict=True):
    error = np.mean((images - clean) ** 2)
    print(f"{name:>10}: mean squared error {error:.4f}")
    strip = np.pad(images[:12].reshape(-1, 8, 8), [(0, 0), (0, 0), (0, 1)])
    axes.imshow(np.hstack(strip), cmap="gray_r", vmin=0, vmax=1)
    axes.set(xticks=[], yticks=[])
    axes.set_ylabel(f"{name}\nMSE {error:.3f}", rotation=0, ha="right", va="center")

common.finish(figure, options)
