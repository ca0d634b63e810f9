# Reads speed_bench's lines, from a run with each MPI. A cell keeps the run in which MPI did best
# beside funcol. Prints a table, and writes the kept lines to the file `plotted`.
NF == 5 {
  if (!($1 in is_name)) { is_name[$1]; names[++name_count] = $1 }
  if (!($2 in is_size)) { is_size[$2]; sizes[++size_count] = $2 }
  cell = $1 SUBSEP $2
  if (!(cell in owned) || $3 / $4 < owned[cell]) { owned[cell] = $3 / $4; line[cell] = $0 }
  if (!(cell in borrowed) || $3 / $5 < borrowed[cell]) borrowed[cell] = $3 / $5
}

function size_name(bytes) {
  if (bytes % 1048576 == 0) return bytes / 1048576 " MiB"
  return bytes % 1024 == 0 ? bytes / 1024 " KiB" : bytes " B"
}

function summarise(title, ratios,    cell, logs, count, worst) {
  for (cell in ratios) {
    logs += log(ratios[cell])
    if (count++ == 0 || ratios[cell] < worst) worst = ratios[cell]
  }
  printf "%s: geometric mean %.2f, worst %.2f\n", title, exp(logs / count), worst
}

END {
  printf "\n| Collective |"
  for (s = 1; s <= size_count; s++) printf " %s |", size_name(sizes[s])
  printf "\n|"
  for (s = 0; s <= size_count; s++) printf "---|"
  for (n = 1; n <= name_count; n++) {
    printf "\n| %s |", names[n]
    for (s = 1; s <= size_count; s++) {
      cell = names[n] SUBSEP sizes[s]
      printf " %.2f / %.2f |", owned[cell], borrowed[cell]
      print line[cell] > plotted
    }
  }
  printf "\n\n"
  summarise("own tensors", owned)
  summarise("borrowed memory", borrowed)
}
