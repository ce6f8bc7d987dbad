# Measure the pores of a rock from its CT slices: sh slices_to_porosity.sh DATA OUT
set -e
data=$1 out=$2

# The slices are segmented as one volume. They hold no pixel size, so it is given here, along z, y and x.
fuzzyseg segment "$data/core" --stack --spacing 5,2.5,2.5um -c 2 -o "$out/labels.tif"

# Pores are class 1, the darker one, and `fraction` is the porosity.
fuzzyseg measure "$out/labels.tif" --class 1 --objects "$out/pores.csv" --csv > "$out/core.csv"
fuzzyseg measure "$out/labels.tif" --class 1 --per-slice --csv > "$out/slices.csv"
