#!/usr/bin/env bash
#SBATCH --job-name=shardfeed
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --cpus-per-task=8
#
# Runs a training command on a cluster that lasts as long as the allocation, with one worker on each node:
#
#   sbatch deploy/slurm/train.sbatch /shared/data python examples/trainer.py /shared/data/train
#
# Every node must see the data at the same path. The traffic is not encrypted, but needs this job's own token.
set -euo pipefail
root=${1:?give the folder of the data, and then the training command}
shift

nodes=$(scontrol show hostnames "$SLURM_JOB_NODELIST")
first=${nodes%%$'\n'*}
# Jobs may share a node, so the port follows from the job's number.
port=${COORDINATOR_PORT:-$((20000 + SLURM_JOB_ID % 10000))}

SHARDFEED_TOKEN=$(od -An -N24 -tx1 /dev/urandom | tr -d ' \n')
export SHARDFEED_TOKEN SHARDFEED_ADDRESS=$first:$port
export SHARDFEED_HOST=${SHARDFEED_HOST:-0.0.0.0} SHARDFEED_PLAINTEXT=true SHARDFEED_STORAGE=shared
export SHARDFEED_HOME=${SLURM_TMPDIR:-${TMPDIR:-/tmp}}/shardfeed-$SLURM_JOB_ID # on each node's own disk

services=()
beside_the_ranks=(srun --overlap --ntasks-per-node=1 --cpus-per-task="$SLURM_CPUS_ON_NODE")

# The home goes in one of two ways. When the training command ends, a last step removes it from every node.
finish() {
  kill "${services[@]}" 2>/dev/null || true
  wait
  "${beside_the_ranks[@]}" --nodes="$SLURM_JOB_NUM_NODES" --ntasks="$SLURM_JOB_NUM_NODES" \
    rm -rf -- "$SHARDFEED_HOME" || true
}
trap finish EXIT
# A job that is cancelled or out of time can start no step, so each service also removes its home on SIGTERM.
tidily=(bash -c 'trap "" USR1 USR2; "$@" & trap "kill $!; wait; rm -rf -- \"\$SHARDFEED_HOME\"" TERM; wait $!' tidily)

"${beside_the_ranks[@]}" --nodes=1 --ntasks=1 --nodelist="$first" \
  "${tidily[@]}" shardfeed serve --root "$root" --port "$port" --http-port 0 &
services+=($!)
if ((others = SLURM_JOB_NUM_NODES - 1)); then
  "${beside_the_ranks[@]}" --nodes=$others --ntasks=$others --exclude="$first" \
    "${tidily[@]}" shardfeed worker --root "$root" --coordinator "$SHARDFEED_ADDRESS" &
  services+=($!)
fi

# The ranks wait for the services, and take their rank and world size from srun.
srun --overlap --kill-on-bad-exit "$@"
