# The papers' experiments. `make` writes a table, and often a figure, for each into out/.
# docs/papers.md sets the results beside the published ones.

FUZZYSEG ?= fuzzyseg
PYTHON ?= python3
OUT ?= out
REPEATS ?= 5

IMAGES = ../images
DRAWS = --repeats $(REPEATS) --seed 1
COMPARE = $(FUZZYSEG) compare $(DRAWS)
scored = $(IMAGES)/$(1).png --truth $(IMAGES)/$(1).truth.png
metrics = $(addprefix --metric ,$(1))
FIGURE = $(@:.txt=.png)

# Each paper's own start and stopping rule. `--tol` on the centres is a share of the spread, about 255.
RANDOM = --as-is --init random
LU_GE_PROTOCOL = $(RANDOM) --stop objective --tol 1e-5 --max-iter 500
LIU_WU_PROTOCOL = $(RANDOM) --tol 4e-5 --max-iter 500
ICDFCM_PROTOCOL = $(RANDOM) --tol 4e-7 --max-iter 300
LEI_PROTOCOL = --as-is --init random-memberships --stop memberships --tol 1e-5 --max-iter 100

TABLES = readings accuracy accuracy-random validity-coins validity-mr fidelity-shapes fidelity-camera fidelity-mr \
         windows windows-random heavy-gaussian heavy-impulses defect-gaussian defect-impulses defect-random \
         defect-b rician rician-bias mosaic
TIMED = timing rician-timing colour-timing
UNTIMED_FILES = $(TABLES:%=$(OUT)/%.txt)
FILES = $(UNTIMED_FILES) $(TIMED:%=$(OUT)/%.txt)

.DELETE_ON_ERROR:
.PHONY: all lei radar clean

all: $(FILES)
	@tail -n +1 $^

$(FILES): | $(OUT)

$(OUT):
	mkdir -p $@

$(OUT)/%.png: | $(OUT)
	$(PYTHON) make_images.py $@

# Lu and Ge 2018, Tables 1 to 7.
LU_GE = --methods fcm-s1,fcm-s2,enfcm,fgfcm,flicm,wfcm,agwrfcm
PHANTOM = $(OUT)/phantom.png --truth $(OUT)/phantom.png -c 4
ACCURACY = $(COMPARE) $(PHANTOM) $(LU_GE) --gaussian 25,35,45,50 --metric sa
WINDOWS = $(FUZZYSEG) sweep-window $(DRAWS) $(PHANTOM) --gaussian 10,20,30,40,50,60,70,80,90 --plot $(FIGURE)
VALIDITY = -c 3 $(LU_GE) $(call metrics,vpc vpe vxb) --log-base 10 --sheet $(FIGURE)
FIDELITY = --methods agwfcm,agwkfcm,agwrfcm --gaussian 10,20,30,40 --salt-pepper 0.02 \
    $(call metrics,psnr mssim) --plot $(FIGURE)

$(OUT)/readings.txt: readings.py
	$(PYTHON) -B readings.py > $@

$(OUT)/accuracy.txt: $(OUT)/phantom.png
	$(ACCURACY) --param softness=16,1 --plot $(FIGURE) > $@

$(OUT)/accuracy-random.txt: $(OUT)/phantom.png
	$(ACCURACY) $(LU_GE_PROTOCOL) > $@

$(OUT)/validity-coins.txt: $(OUT)/coins.png
	$(COMPARE) $< --salt-pepper 0.02 $(VALIDITY) > $@

$(OUT)/validity-mr.txt: $(OUT)/mr.png
	$(COMPARE) $< --salt-pepper 0.08 $(VALIDITY) > $@

$(OUT)/fidelity-shapes.txt:
	$(COMPARE) $(IMAGES)/shapes.png -c 4 $(FIDELITY) > $@

$(OUT)/fidelity-camera.txt:
	$(COMPARE) $(IMAGES)/camera.png -c 3 $(FIDELITY) > $@

$(OUT)/fidelity-mr.txt: $(OUT)/mr.png
	$(COMPARE) $< -c 3 $(FIDELITY) > $@

$(OUT)/windows.txt: $(OUT)/phantom.png
	$(WINDOWS) > $@

$(OUT)/windows-random.txt: $(OUT)/phantom.png
	$(WINDOWS) $(LU_GE_PROTOCOL) --runs $(@:.txt=.csv) > $@

# Liu and Wu: corrected centre updates under heavy noise, and their convergence.
LIU_WU = --methods flicm,flicm-lw,kwflicm,kwflicm-lw $(LIU_WU_PROTOCOL)
HEAVY = $(COMPARE) $(call scored,shapes) -c 4 $(LIU_WU) $(call metrics,sa iterations) --convergence $(FIGURE)

$(OUT)/heavy-gaussian.txt:
	$(HEAVY) --gaussian 57,80 > $@

$(OUT)/heavy-impulses.txt:
	$(HEAVY) --salt-pepper 0.1,0.3 > $@

# Their claim is for remote sensing, and those images are not ours to ship: `make radar RADAR=FOLDER`. The folder
# has 8-bit scenes NAME.before.png and NAME.after.png, their log-ratio NAME.tif, and the changes NAME.truth.png.
radar:
	$(if $(RADAR),,$(error give the folder as RADAR=PATH))
	$(COMPARE) '$(RADAR)/*.tif' --truth $(RADAR) -c 2 $(LIU_WU) $(call metrics,sa f_measure iterations) --markdown
	$(COMPARE) '$(RADAR)/*.before.png' -c 3 $(LIU_WU) $(call metrics,psnr iterations) --gaussian 57,80 --markdown
	$(COMPARE) '$(RADAR)/*.before.png' -c 3 $(LIU_WU) $(call metrics,psnr iterations) --salt-pepper 0.1 --markdown

# ICDFCM: a small defect against the paper's four baselines, and the sensitivity b.
DEFECT = $(COMPARE) $(call scored,defect) -c 2 --metric f_measure
BASELINES = --methods kgfcm-s1,ndfcm,wipfcm,csifcm,icdfcm --param variant=sums

$(OUT)/defect-gaussian.txt:
	$(DEFECT) $(BASELINES) --gaussian-var 0.01,0.02 --sheet $(FIGURE) > $@

$(OUT)/defect-impulses.txt:
	$(DEFECT) $(BASELINES) --salt-pepper 0.1,0.2 --sheet $(FIGURE) > $@

$(OUT)/defect-random.txt:
	$(DEFECT) $(BASELINES) $(ICDFCM_PROTOCOL) --gaussian-var 0.01,0.02 > $@
	$(DEFECT) $(BASELINES) $(ICDFCM_PROTOCOL) --salt-pepper 0.1,0.2 >> $@

$(OUT)/defect-b.txt:
	$(DEFECT) --methods icdfcm --gaussian-var 0.01,0.02 --plot $(FIGURE) \
	    --param b=0,0.1,0.2,0.3,0.4,0.5,0.6,0.7,0.8,0.9,1,1.1,1.2,1.3,1.4,1.5,1.6,1.7,1.8,1.9,2 > $@

# Qiao et al. 2022: each base with and without the alternating guided filter, by their six metrics.
GUIDED = -c 4 --methods kfcm,gf-kfcm,kfcm-s1,gf-kfcm-s1,kfcm-s2,gf-kfcm-s2,kflicm,gf-kflicm,kwflicm,gf-kwflicm
SIX_METRICS = $(call metrics,me acc psnr vpc vpe jaccard)

$(OUT)/rician.txt:
	$(COMPARE) $(call scored,shapes) $(GUIDED) --rician 45 $(SIX_METRICS) --sheet $(FIGURE) > $@

$(OUT)/rician-bias.txt:
	$(COMPARE) $(call scored,head) $(GUIDED) --rician 20,40,55 --bias 0.2 $(SIX_METRICS) --plot $(FIGURE) > $@

# Chen et al. 2010: finding the number of colours.
$(OUT)/mosaic.txt:
	$(COMPARE) $(call scored,mosaic) -c auto --methods aco-watershed --gaussian 0,10,25,40 \
	    $(call metrics,sa classes) --sheet $(FIGURE) > $@

# Times are taken last, one after another and on one thread, so that nothing else is running.
TIME = -j 1 $(call metrics,seconds iterations)

$(OUT)/timing.txt: $(OUT)/phantom.png $(UNTIMED_FILES)
	$(COMPARE) $(PHANTOM) $(LU_GE) --gaussian 25 $(TIME) > $@

$(OUT)/rician-timing.txt: $(OUT)/timing.txt
	$(COMPARE) $(IMAGES)/head.png $(GUIDED) --rician 40 $(TIME) > $@

# Chen et al. claim speed over FCM on the pixels of a colour photograph: to convergence, then for 300 iterations.
COLOUR = $(COMPARE) $< -c 4,8 --methods fcm,aco-watershed --color-space ohta --gaussian 0 $(TIME) --metric psnr

$(OUT)/colour-timing.txt: $(OUT)/photograph.png $(OUT)/rician-timing.txt
	$(COLOUR) > $@
	$(COLOUR) --tol 0 --max-iter 300 --quiet >> $@

# Lei et al. 2018, Table III. Their image is not ours to ship: `make lei LEI=their-image.png`.
LEI_TABLE = $(COMPARE) $(LEI) --truth $(LEI) -c 3 --metric sa
NINE = --methods fcm,fcm-s1,fcm-s2,enfcm,fgfcm,flicm,kwflicm,ndfcm,frfcm --param lambda_g=5 --param lambda_alpha=3
ALPHAS = --methods fcm-s2 --param alpha=3.8,5,8

lei:
	$(if $(LEI),,$(error give the image as LEI=PATH))
	$(LEI_TABLE) $(LEI_PROTOCOL) $(NINE) --gaussian-var 0.03,0.05
	$(LEI_TABLE) $(LEI_PROTOCOL) $(NINE) --salt-pepper 0.1,0.3
	$(LEI_TABLE) $(LEI_PROTOCOL) $(ALPHAS) --gaussian-var 0.03,0.05
	$(LEI_TABLE) $(LEI_PROTOCOL) $(ALPHAS) --salt-pepper 0.1,0.3
	$(LEI_TABLE) --methods fcm,kwflicm --salt-pepper 0.3

clean:
	rm -rf out
