# The papers' experiments, on images that can be shared. `make` writes a table, and often a figure,
# for each into out/. docs/papers.md sets the results beside the published ones.

FUZZYSEG ?= fuzzyseg
OUT ?= out
REPEATS ?= 5

IMAGES = ../images
COMPARE = $(FUZZYSEG) compare --repeats $(REPEATS) --seed 1
# An image with its truth.
scored = $(IMAGES)/$(1).png --truth $(IMAGES)/$(1).truth.png

LU_GE = fcm-s1,fcm-s2,enfcm,fgfcm,flicm,wfcm,agwrfcm
GUIDED = kfcm,gf-kfcm,kfcm-s1,gf-kfcm-s1,kfcm-s2,gf-kfcm-s2,kflicm,gf-kflicm,kwflicm,gf-kwflicm

TABLES = accuracy validity-camera validity-head fidelity windows timing \
         heavy-gaussian heavy-impulses defect-gaussian defect-impulses defect-b rician rician-bias mosaic

.DELETE_ON_ERROR:
.PHONY: all lei clean

all: $(TABLES:%=$(OUT)/%.txt)
	@tail -n +1 $^

$(TABLES:%=$(OUT)/%.txt): | $(OUT)

$(OUT):
	mkdir -p $@

# Lu and Ge 2018, Tables 1 to 7.
$(OUT)/accuracy.txt:
	$(COMPARE) $(call scored,quadrants) -c 4 --methods $(LU_GE),adaptive --gaussian 25,35,45,50 \
	    --metric sa --plot $(@:.txt=.png) > $@

$(OUT)/validity-camera.txt:
	$(COMPARE) $(IMAGES)/camera.png -c 3 --methods $(LU_GE) --salt-pepper 0.02 \
	    --metric vpc --metric vpe --metric vxb --log-base 10 --sheet $(@:.txt=.png) > $@

$(OUT)/validity-head.txt:
	$(COMPARE) $(IMAGES)/head.png -c 3 --methods $(LU_GE) --salt-pepper 0.08 \
	    --metric vpc --metric vpe --metric vxb --log-base 10 --sheet $(@:.txt=.png) > $@

$(OUT)/fidelity.txt:
	$(COMPARE) $(IMAGES)/camera.png -c 3 --methods agwfcm,agwkfcm,agwrfcm --gaussian 10,20,30,40 \
	    --salt-pepper 0.02 --metric psnr --metric mssim --plot $(@:.txt=.png) > $@

$(OUT)/windows.txt:
	$(FUZZYSEG) sweep-window $(call scored,quadrants) -c 4 --gaussian 10,20,30,40,50,60,70,80,90 \
	    --repeats $(REPEATS) --seed 1 --plot $(@:.txt=.png) > $@

# Last, and on one thread, so that nothing else is running.
$(OUT)/timing.txt: $(filter-out %/timing.txt,$(TABLES:%=$(OUT)/%.txt))
	$(COMPARE) $(IMAGES)/quadrants.png -c 4 --methods $(LU_GE) --gaussian 25 --metric seconds -j 1 > $@

# Liu and Wu: corrected centre updates under heavy noise.
$(OUT)/heavy-gaussian.txt:
	$(COMPARE) $(call scored,shapes) -c 4 --methods flicm,flicm-lw,kwflicm,kwflicm-lw,adaptive \
	    --gaussian-var 0.01,0.05,0.1 --metric sa --sheet $(@:.txt=.png) > $@

$(OUT)/heavy-impulses.txt:
	$(COMPARE) $(call scored,shapes) -c 4 --methods flicm,flicm-lw,kwflicm,kwflicm-lw,adaptive \
	    --salt-pepper 0.1,0.3 --metric sa --sheet $(@:.txt=.png) > $@

# ICDFCM: a small defect, and the sensitivity b.
$(OUT)/defect-gaussian.txt:
	$(COMPARE) $(call scored,defect) -c 2 --methods wipfcm,icdfcm,adaptive --gaussian-var 0.01,0.02 \
	    --metric f_measure --sheet $(@:.txt=.png) > $@

$(OUT)/defect-impulses.txt:
	$(COMPARE) $(call scored,defect) -c 2 --methods wipfcm,icdfcm,adaptive --salt-pepper 0.1,0.2 \
	    --metric f_measure --sheet $(@:.txt=.png) > $@

$(OUT)/defect-b.txt:
	$(COMPARE) $(call scored,defect) -c 2 --methods icdfcm --param b=0,0.1,0.2,0.4,0.5,0.6,0.8,1,1.5 \
	    --gaussian-var 0.01,0.02 --metric f_measure --plot $(@:.txt=.png) > $@

# Qiao et al. 2022: each base with and without the alternating guided filter.
$(OUT)/rician.txt:
	$(COMPARE) $(call scored,shapes) -c 4 --methods $(GUIDED),adaptive --rician 40,45,55 \
	    --metric sa --plot $(@:.txt=.png) > $@

$(OUT)/rician-bias.txt:
	$(COMPARE) $(call scored,head) -c 4 --methods $(GUIDED),adaptive --rician 20,40 --bias 0.2 \
	    --metric sa --sheet $(@:.txt=.png) > $@

# Chen et al. 2010: finding the number of colours.
$(OUT)/mosaic.txt:
	$(COMPARE) $(call scored,mosaic) -c auto --methods aco-watershed,adaptive --gaussian 0,10,25,40 \
	    --metric sa --metric classes --sheet $(@:.txt=.png) > $@

# Lei et al. 2018, Table III. Their image is not ours to ship: `make lei LEI=their-image.png`.
LEI_TABLE = $(COMPARE) $(LEI) --truth $(LEI) -c 3 --metric sa --param lambda_g=5 --param lambda_alpha=3 \
    --methods fcm,fcm-s1,fcm-s2,enfcm,fgfcm,flicm,kwflicm,ndfcm,frfcm

lei:
	$(if $(LEI),,$(error give the image as LEI=PATH))
	$(LEI_TABLE) --gaussian-var 0.03,0.05
	$(LEI_TABLE) --salt-pepper 0.1,0.3

clean:
	rm -rf out
