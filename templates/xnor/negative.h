// Read as unsigned bits, the values whose sign is -1 form one range. -0.0 and NaN lie outside it.
#define NEGATIVE(x) ((RAW)((x) - (RAW)FIRST_NEGATIVE) < (RAW)NEGATIVES)
