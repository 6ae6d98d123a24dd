#!/bin/bash
# sbatch --nodes=2 --ntasks-per-node=8 --gpus-per-node=8 infra/train.sbatch petal --data s3://b/data --out s3://b/run
#
# One task is one rank. Five minutes before the time limit, the job checkpoints and queues itself again.
#SBATCH --job-name=actspan
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --signal=TERM@300
#SBATCH --open-mode=append

readonly STOPPED=143 MAX_RESTARTS=20

trap : TERM  # When the job is pre-empted, this shell must outlast the ranks' checkpoint.
srun --kill-on-bad-exit=1 actspan train "$@"
status=$?

# A job that was cancelled is no longer RUNNING, and Slurm requeues a pre-empted one itself.
if ((status == STOPPED && ${SLURM_RESTART_COUNT:-0} < MAX_RESTARTS)) &&
  [[ $(squeue --noheader --jobs="$SLURM_JOB_ID" --format=%T) == RUNNING ]]; then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
