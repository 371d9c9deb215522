#!/bin/bash
# Analyses a job's traces, one for each rank, and builds the job view:
#
#   sbatch unstall.sbatch TRACES OUT [flags for unstall analyze]
#
# Set UNSTALL if the binary is not on PATH. sbatch's own flags override those below. Submitting it again
# analyses only what is missing or out of date.
#SBATCH --job-name=unstall
#SBATCH --array=1-8
#SBATCH --cpus-per-task=1
#SBATCH --time=00:30:00
#SBATCH --requeue
set -euo pipefail

traces=${1:?give the folder of traces} out=${2:?give the output folder}
shift 2
unstall=${UNSTALL:-unstall}

# The first task queues the merge, which runs when all tasks have ended, however they did.
if [ "$SLURM_ARRAY_TASK_ID" = "$SLURM_ARRAY_TASK_MIN" ]; then
    sbatch --job-name=unstall-merge --time=00:10:00 --partition="$SLURM_JOB_PARTITION" \
        ${SLURM_JOB_ACCOUNT:+--account="$SLURM_JOB_ACCOUNT"} ${SLURM_JOB_QOS:+--qos="$SLURM_JOB_QOS"} \
        ${SLURM_JOB_RESERVATION:+--reservation="$SLURM_JOB_RESERVATION"} --dependency="afterany:$SLURM_ARRAY_JOB_ID" \
        --wrap="${unstall@Q} merge ${out@Q}" ||
        echo "The merge job was refused. When all tasks have ended, run: ${unstall@Q} merge ${out@Q}" >&2
fi
exec "$unstall" analyze "$traces" --out "$out" --shard slurm --jobs "${SLURM_CPUS_PER_TASK:-1}" "$@"
