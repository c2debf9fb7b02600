/* The backend for NVIDIA GPUs, sm80 and later. */
#pragma once
#include "model/backend.h"

/* Whether this build has kernels and this host a driver and a card. Otherwise `why` says what is missing. */
bool cuda_device_present(Error *why);
Backend *cuda_backend_open(PrecisionChoice precision, Error *err);
