#!/bin/bash
# One shard for each task of a job array. From a folder that every node sees:
#
#   job=$(sbatch --parsable --array=1-8 crashfarm.sbatch OUT scenarios --seed 1000 --budget 6h)
#   sbatch --dependency=afterany:$job --wrap "crashfarm merge OUT/shard-* --out OUT/merged"
#
# The arguments after OUT are those of `crashfarm run`. CRASHFARM names the binary, if it is not on
# PATH. A task that is requeued goes on where it stopped.
#
# The QEMU of RHEL, Rocky and Alma has no microvm machine, so it cannot run crashfarm. On such nodes,
# put another qemu-system-x86_64 first on PATH and pass --kernel; docs/install.md says how.
#
#SBATCH --job-name=crashfarm
#SBATCH --cpus-per-task=2
#SBATCH --mem-per-cpu=2G
#SBATCH --time=6:30:00
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

out=${1:?give the results folder, and then the arguments of crashfarm run}
shift
# To repeat one shard of eight: SHARDS=8 sbatch --array=3 ...
shard=${SLURM_ARRAY_TASK_ID:?submit this with --array=1-N}
shards=${SHARDS:-$SLURM_ARRAY_TASK_MAX}

exec "${CRASHFARM:-crashfarm}" run "$@" --jobs "${SLURM_CPUS_PER_TASK:-1}" \
    --shard "$shard/$shards" --out "$out/shard-$shard" --resume
