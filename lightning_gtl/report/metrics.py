"""Every logged metric, defined once. Tests hold the logs to this table, and the manual is built from it."""

# Each is logged under train/, val/ and test/, as a mean over the epoch.
LOSSES = {
    "loss": "The weighted total.",
    "rmse": "The deployed path's RMSE in the target's units, averaged over graphs.",
    "student": "Reconstruction by the student.",
    "teacher": "Reconstruction by the teacher.",
    "consistency": "Cosine plus Euclidean distance between their latents.",
    "regulariser": "The latents' squared norms.",
    "prior": "On grids: negative log-likelihood of the true injections under the prior.",
    "likelihood": "If a variance is predicted: negative log-likelihood of the truth under the estimate.",
    "local": "If weighted: local consistency.",
    "lipschitz": "If weighted: the decoder's squared slope.",
    "error": "On sensor networks, for `student`: the mean squared error over that of the fixed estimates' mix.",
    "interval": "On sensor networks: the interval score of the 95% intervals, in standard deviations.",
}

METRICS = {
    "answer/unread_error": "The RMSE at the validation graphs' unread nodes; with classes, the share that is wrong.",
    "answer/baseline_error": "The same of the domain's best baseline.",
    "answer/untrained_error": "The same of the weights with which the run began.",
    "answer/training_error": "The model's on the reference graphs, which it was trained on.",
    "answer/gain": "1 - `unread_error` / `baseline_error`. Below 0, the baseline wins.",
    "train/samples_per_second": "Snapshots trained on per second, over all processes.",
    "certificate/risk": "The student's mean squared error on the validation graphs.",
    "certificate/teacher_risk": "The teacher's, on the reference graphs.",
    "certificate/w_c": "Distance between the two paths' latent laws, as an RMS over the reference graphs.",
    "certificate/w_s": "Mean distance of a validation graph's teacher latents from their reference law.",
    "certificate/w_x": "The same for the student's.",
    "certificate/w_r": "On sensor networks: mean distance of a task's residuals from the calibration's law.",
    "certificate/alignment": "Mean distance between a snapshot's two latents.",
    "certificate/success_rate": "Share of graphs within the tolerance.",
    "certificate/w_x_quantile": "W_x at the level's quantile.",
    "certificate/quantile_bound": "The paper's bound on the risk at that quantile.",
    "certificate/pass_rate": "Share of graphs within the paper's deployment-only bound.",
    "certificate/lipschitz": "Its K.",
    "certificate/teacher_access_pass_rate": "Share within the paper's teacher-access bound.",
    "certificate/teacher_access_lipschitz": "Its K.",
    "certificate/required_lipschitz_p90": "The K that 90% of the calibration graphs need for the teacher-access bound.",
    "certificate/required_lipschitz_p95": "The same for 95%.",
    "certificate/required_lipschitz_p99": "The same for 99%.",
    "certificate/jacobian_lipschitz": "K from the decoder's Jacobians, at the 95th percentile.",
    "certificate/conformal_pass_rate": "Share of graphs within the conformal bound, which deployment reports.",
    "certificate/conformal_tightness": "That bound over the true RMSE, at the median.",
    "certificate/level": "The target of every pass rate.",
    "certificate/certified_rate": "Share of graphs within the limits on W_x and on the misfit.",
    "certificate/interval_coverage": "Share of values within their 95% interval.",
    "certificate/w_x_rank_correlation": "Spearman's correlation of W_x with the true error.",
    "certificate/bound_rank_correlation": "The same for the conformal bound.",
    "certificate/neighbourhood_preservation": "With local_geometry: share of nearest snapshots that stay nearest.",
    "certificate/connectivity": "With local_geometry: share of latents in the largest connected component.",
    "certificate/seconds": 'With the form "chebyshev": the seconds that this certificate took.',
    "sliced/w_c": "W_c by sliced Wasserstein, whichever distance drives the certificate.",
    "sliced/w_x": "Mean W_x by sliced Wasserstein, on a sample of the validation graphs.",
    "sinkhorn/w_c": "W_c by Sinkhorn.",
    "sinkhorn/w_x": "Mean W_x by Sinkhorn, on the same sample.",
    "expansion/training_graphs": "Size of the training set.",
    "expansion/coverage": "At a round of expansion: share of the pool that is covered or was added.",
    "expansion/added": "At a round of expansion: graphs added.",
}

# Of both methods. They go straight to the loggers, so no monitor sees them.
BY_STEP = {
    "step/loss": "The weighted total on one step's graphs.",
    "step/learning_rate": "The rate of that step.",
    "step/gradient_norm": "The gradient's Euclidean norm, before clipping.",
    "speed/samples_per_second": "Throughput over all processes.",
    "speed/share_of_peak": "Of the dual path, on a known card: both passes' flops over its dense bfloat16 peak.",
    "speed/step_ms": "A step, with its wait for data.",
    "speed/data_wait_ms": "From the end of a step until the next batch is on its way to the device.",
    "speed/cheb_conv_ms": "A step's forward and backward passes of `cheb_conv`, if any. Absent under `compile=True`.",
    "speed/host_memory_mb": "The process's resident memory, without its workers'.",
    "speed/device_memory_mb": "On CUDA: the most that tensors have held.",
}

# GAUGE's, each under train/, val/ and test/ where it applies.
GAUGE_METRICS = {
    "loss": "The weighted total.",
    "dirichlet": "The mean Dirichlet error of the seed nodes.",
    "effective_rank": "Of the seeds' embeddings, so at most their number. It falls towards 1 in a collapse.",
    "variance": "In pre-training: how far the local coordinates are from varying equally along every axis.",
    "task": "In fine-tuning: the cross-entropy, or the error over the targets' standard deviation.",
    "accuracy": "With classes: the share that is right.",
    "mae": "In a regression: the mean absolute error, in the targets' units.",
    "auc": "Of links: the area under the ROC curve.",
    "average_precision": "Of links: the average precision.",
}

# Media, which only W&B and TensorBoard take.
GRAPH_TABLE, EXPANSION_TABLE, VERDICT_TABLE = "tables/graphs", "tables/expansion", "answer/verdict_table"
MAPS, TYPICAL_MAPS = "answer/maps", "answer/typical_maps"
VERDICT, BACKEND = "answer/verdict", "speed/cheb_conv_backend"
