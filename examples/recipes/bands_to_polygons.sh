# Outline the lakes in a satellite scene that has a file for each band: sh bands_to_polygons.sh DATA OUT
set -e
bands=$1/bands out=$2

# The first file orders the labels. Water is darkest in the near infrared, so it is class 1.
fuzzyseg segment "$bands/nir.tif" --with "$bands/red.tif" --with "$bands/green.tif" --with "$bands/blue.tif" \
    -c 3 -o "$out/cover.tif"

fuzzyseg measure "$out/cover.tif" --class 1 --min-size 20 --polygons "$out/lakes.geojson"
