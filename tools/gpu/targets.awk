# Holds the worst figures in a log of `funcol bench --backend nccl` against funcol's targets.
# Set `ranks` and `gpus`. Fails if the log has no figures.

function judge(what, figure, target, met, excuse) {
  if (figure == "") excuse = "no figure"
  printf "  %-10s %-42s %7s  target %s%s\n", excuse != "" ? "not judged" : met ? "met" : "MISSED",
         what, figure, target, excuse != "" ? " (" excuse ")" : ""
}

BEGIN {
  alone = ranks == 1 ? "one rank uses no NCCL" : ""
  sharing = ranks > gpus ? "ranks take turns on a GPU" : ""
}

{ sub(/^\[0\] /, "") }

# A row of the table that compares with direct NCCL calls and with a plain copy.
$1 == "#" && NF == 16 && $2 ~ /^[0-9]+$/ {
  ++rows
  if ($8 != "N/A" && (extra == "" || $8 + 0 > extra + 0)) extra = $8
  if ($2 < 16 * 1024 * 1024) next
  if ($11 != "N/A" && (bandwidth == "" || $11 + 0 < bandwidth + 0)) bandwidth = $11
  if ($15 != "N/A" && (packing == "" || $15 + 0 < packing + 0)) packing = $15
}

# A row of `--layouts`.
($1 == "unshard" || $1 == "reshard") && NF == 11 {
  ++judged
  judge($1 " time over its bare collective's", $5, "<= 1.25", $5 + 0 <= 1.25, sharing)
}

# A row of `--kernels`.
$1 != "#" && NF == 7 && $2 ~ /^[0-9]+$/ {
  ++judged
  judge($1 " over a device copy", $6, ">= 0.80", $6 + 0 >= 0.8, "")
}

END {
  if (rows == 0) exit judged == 0
  judge("host time over direct NCCL, us", extra, "<= 3", extra + 0 <= 3, alone)
  judge("bandwidth over direct NCCL's, from 16 MiB", bandwidth, ">= 0.97", bandwidth + 0 >= 0.97,
        alone sharing)
  judge("packing over a device copy, from 16 MiB", packing, ">= 0.80", packing + 0 >= 0.8, sharing)
}
