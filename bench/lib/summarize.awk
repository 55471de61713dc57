# samples.csv to summary.csv: the median, least and greatest of each contender's rounds.

function sort_samples(key,    i, j, value) {
    for (i = 2; i <= count[key]; ++i) {
        value = sample[key, i]
        for (j = i; j > 1 && sample[key, j - 1] > value; --j) {
            sample[key, j] = sample[key, j - 1]
        }
        sample[key, j] = value
    }
}

BEGIN { FS = OFS = "," }

NR > 1 {
    key = $1 OFS $2 OFS $3
    if (!(key in count)) {
        order[++keys] = key
    }
    sample[key, ++count[key]] = $5 + 0
}

END {
    print "measure,size,contender,median,min,max,rounds"
    for (k = 1; k <= keys; ++k) {
        key = order[k]
        n = count[key]
        sort_samples(key)
        median = (sample[key, int((n + 1) / 2)] + sample[key, int(n / 2) + 1]) / 2
        print key, median, sample[key, 1], sample[key, n], n
    }
}
