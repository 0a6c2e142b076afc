"""The graphon study of the paper's section 6.1.

`GraphonDataModule` gives the generator. `paper` reads two Laplacian eigenvectors, and the other methods coordinates and
log degree. The baselines have three residual layers, and `anchored` has `diffusion_steps=8`.
"""
