/* Supervised fine-tuning: the mean negative log-likelihood of all the targets in a step. */
#pragma once
#include "train/trainer.h"

Objective sft_objective(void);
