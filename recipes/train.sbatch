#!/bin/bash
# Train under Slurm, through any number of pre-emptions and time limits. With the virtual environment active:
#
#   sbatch recipes/train.sbatch data --out run --config recipes/wmt14-en-de-base.toml --device cuda
#
# The arguments are those of `minitransformer train`. Flags before the script's name override the lines below.
#
#SBATCH --job-name=minitransformer
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=2
#SBATCH --mem=32G
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=TERM@180

# Before the time limit, and on pre-emption, the ranks get SIGTERM. They save, and exit with 143.
# Where there is no time to save, --resume goes on from the checkpoint before.
# pmi2 suits MPICH and Intel MPI. For Open MPI, export SLURM_MPI_TYPE=pmix.
srun --mpi="${SLURM_MPI_TYPE:-pmi2}" --kill-on-bad-exit minitransformer train "$@" --resume
status=$?

# Slurm requeues a pre-empted job by itself, but not one that stopped ahead of its time limit.
# scancel sends SIGTERM to this script too, which ends it before this line.
if [ "$status" -eq 143 ]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
