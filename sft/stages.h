/* What SFT trains on: everything, then one epoch without math and code, which lowers the loop rate. */
#pragma once
#include "train/steps.h"

typedef enum { STAGES_AUTO, STAGES_ONE, STAGES_TWO } StageChoice;

/* Adds the stages and notes why there is one or two. With a `math_share` of 0 or more, all other examples are
 * kept and math is drawn until it has that share of the target tokens. */
bool sft_add_stages(Curriculum *curriculum, StageChoice choice, double math_share, Error *err);
