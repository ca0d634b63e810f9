#!/usr/bin/env bash
# Runs a GPU bundle on one node. Add your site's partition and account on the command line:
#   sbatch --partition=gpu tools/gpu/slurm.sbatch build-gpu-bundle [--nccl PATH]
#SBATCH --job-name=funcol-gpu
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=16
#SBATCH --mem=32G
#SBATCH --time=00:10:00
#SBATCH --output=funcol-gpu-%j.log
set -euo pipefail

readonly bundle=${1:?give the folder that tools/dev gpu-bundle made}
export FUNCOL_REQUIRE_GPUS=${FUNCOL_REQUIRE_GPUS:-${SLURM_GPUS_ON_NODE:-1}}
# No srun: the bundle starts its own ranks.
exec "$bundle/run" --out "funcol-gpu-${SLURM_JOB_ID:?submit this with sbatch}" "${@:2}"
