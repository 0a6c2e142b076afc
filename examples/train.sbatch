#!/usr/bin/env bash
#SBATCH --job-name=gtl
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=6
#SBATCH --time=04:00:00
#SBATCH --signal=USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

# Five minutes before the time limit, USR1 makes the run save and requeue its job.
# Both folders are on the shared file system. A job of the same name, requeued or submitted again, goes on.
export LIGHTNING_GTL_CACHE="$SLURM_SUBMIT_DIR/runs/cache" OMP_NUM_THREADS=1
srun --kill-on-bad-exit=1 gtl fit --config estimator --config multi-node \
    --trainer.num_nodes "$SLURM_JOB_NUM_NODES" \
    --trainer.default_root_dir "$SLURM_SUBMIT_DIR/runs/$SLURM_JOB_NAME" \
    --data.train 100000
