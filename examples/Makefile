# A pipeline: add noise, segment, score, tabulate. Try `make -j`; the table is out/table.csv.
# `make mri wells geotiff` runs the worked examples, and `make recipes` the scripts in recipes/.

FUZZYSEG ?= fuzzyseg
PYTHON ?= python3
OUT ?= out

IMAGES = quadrants shapes head
SIGMAS = 20 40 60
CASES = $(foreach image,$(IMAGES),$(foreach sigma,$(SIGMAS),$(OUT)/$(image)-$(sigma)))

# In a rule for out/shapes-40.*, these are shapes and 40.
image = $(word 1,$(subst -, ,$*))
sigma = $(word 2,$(subst -, ,$*))

.DELETE_ON_ERROR:
.SECONDARY:
.SECONDEXPANSION:
.PHONY: mri wells geotiff recipes clean

$(OUT)/table.csv: $(CASES:=.csv)
	awk 'NR == 1 || FNR > 1' $^ | cut -d, -f1-7 > $@
	@cat $@

$(OUT)/%.noisy.png: images/$$(image).png
	$(FUZZYSEG) add-noise $< --gaussian $(sigma) --seed 1 -o $@

$(OUT)/%.labels.png: $(OUT)/%.noisy.png
	$(FUZZYSEG) segment $< -c 4 -o $@ -q

$(OUT)/%.csv: $(OUT)/%.labels.png images/$$(image).truth.png
	$(FUZZYSEG) evaluate $< --truth $(word 2,$^) --require 'sa>=0.9' --csv > $@

$(OUT)/scans: make_scans.py make_images.py
	$(PYTHON) make_scans.py $@
	touch $@

mri: $(OUT)/scans
	$(FUZZYSEG) segment $</t1.nii.gz -c 3 --mask $</brain.nii.gz --bias-field -o $(OUT)/mri/ \
	    --corrected $(OUT)/mri/ --truth $</t1.truth.nii.gz --require 'sa>=0.95' --json

wells: $(OUT)/scans
	$(FUZZYSEG) segment $</wells -c 2 --channel 1 --binary brightest -o '$(OUT)/wells/{stem}.png' \
	    --overlay $(OUT)/wells/ --csv

geotiff: $(OUT)/scans
	$(FUZZYSEG) segment $</scene.tif -c 3 -o $(OUT)/geotiff/ --truth $</scene.truth.tif --require 'sa>=0.95' --json

recipes: $(patsubst recipes/%.sh,$(OUT)/%,$(wildcard recipes/*.sh))

$(OUT)/%: recipes/%.sh $(OUT)/scans
	sh $< $(OUT)/scans $@
	touch $@

clean:
	rm -rf out
