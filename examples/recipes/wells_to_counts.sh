# Count the nuclei in each well: sh wells_to_counts.sh DATA OUT
set -e
data=$1 out=$2

# Channel 1 shows the nuclei. An empty well gives an empty mask. Check the masks by eye in check.html.
fuzzyseg segment "$data/wells" -c 2 --channel 1 --binary brightest -o "$out/masks/" --report "$out/check.html"

# Part the nuclei that touch, and leave out debris. `--image` adds each one's mean in every channel.
fuzzyseg measure "$out/masks" --split --min-size 30 --image "$data/wells" \
    --objects "$out/nuclei.csv" --csv > "$out/counts.csv"
