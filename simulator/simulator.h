/* A device that runs a GPU kernel's IR on the CPU. */
#ifndef MX_SIMULATOR_H
#define MX_SIMULATOR_H

#include "runtime/drivers/driver.h"

extern const mx_driver mx_simulator_driver;

#endif
