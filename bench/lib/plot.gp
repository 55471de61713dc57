# Draws one measure of summary.csv, in the current folder, with a bar from least to greatest round.
#   gnuplot -c plot.gp MEASURE Y_LABEL TITLE "CONTENDER..."
set terminal svg size 720,440 font "sans,13" background "white" noenhanced
set output ARG1.".svg"
set datafile separator ","
set title ARG3
set xlabel "message size"
set ylabel ARG2
set logscale x 4
set logscale y
set format x "%.0b %BB"
set format y "%.10g"
set xtics rotate by -45
set grid
set key outside right top

# A contender has the same colour in every plot.
colour(name) = name eq "pml-ib" ? "#d55e00" : name eq "ib" ? "#56b4e9" \
    : name eq "openib" ? "#0072b2" : name eq "ucx" ? "#009e73" \
    : name eq "libfabric" ? "#cc79a7" : name eq "tcp" ? "#e6b400" : "#555555"
plot for [name in ARG4] "< grep '^".ARG1.",[0-9]*,".name.",' summary.csv | sort -t, -k2,2n" \
    using 2:4:5:6 with yerrorlines linecolor rgb colour(name) linewidth (name eq "pml-ib" ? 2.5 : 1.2) \
    pointtype 7 pointsize 0.4 title name
