# Draws two-ranks.txt, which `speed_bench compare` writes, as performance.png.
stats "two-ranks.txt" using 2 nooutput
set terminal pngcairo noenhanced size 1200,720 font ",10"
set output "performance.png"
set multiplot layout 2,3
set logscale xy
set grid
set key top left reverse Left
set xtics ("64 B" 64, "1 KiB" 2**10, "16 KiB" 2**14, "256 KiB" 2**18, "4 MiB" 2**22, "64 MiB" 2**26)
set xrange [STATS_min / 1.5 : STATS_max * 1.5]
set rmargin 4
set ylabel "microseconds"
do for [name in "all_reduce all_gather reduce_scatter all_to_all broadcast scatter"] {
  set title name
  rows = "< grep '^".name." ' two-ranks.txt | sort -n -k 2"
  plot rows using 2:3 with linespoints linecolor "#555555" dashtype 2 pointtype 4 title "the fastest MPI", \
       rows using 2:5 with linespoints linecolor "#e69f00" pointtype 9 title "funcol, borrowed", \
       rows using 2:4 with linespoints linecolor "#0072b2" pointtype 7 title "funcol, own tensors"
}
unset multiplot
