//go:build !purego

#include "go_asm.h"
#include "textflag.h"

// DX points at the matcher, and AX, BX and CX are scratch. Each lane keeps its two positions, as addresses,
// in registers. The frame has, for lane k, the address at which its string ends, and its next and last string.
#define END(k) (24*k)(SP)
#define NEXT(k) (24*k+8)(SP)
#define LAST(k) (24*k+16)(SP)

#define LOAD(k, IN, OUT) \
	MOVQ lanes+8(FP), BX; \
	MOVQ (lane__size*k+lane_in)(BX), IN; \
	ADDQ data+16(FP), IN; \
	MOVQ (lane__size*k+lane_out)(BX), OUT; \
	ADDQ out+24(FP), OUT; \
	MOVQ (lane__size*k+lane_last)(BX), AX; \
	MOVQ AX, LAST(k); \
	MOVQ (lane__size*k+lane_next)(BX), AX; \
	MOVQ AX, NEXT(k); \
	FIND_END(k)

// FIND_END sets END(k) and CX for the string AX.
#define FIND_END(k) \
	MOVQ offsets+32(FP), BX; \
	MOVQ 8(BX)(AX*8), CX; \
	ADDQ data+16(FP), CX; \
	MOVQ CX, END(k)

#define SAVE(k, IN, OUT) \
	MOVQ lanes+8(FP), BX; \
	SUBQ data+16(FP), IN; \
	MOVQ IN, (lane__size*k+lane_in)(BX); \
	SUBQ out+24(FP), OUT; \
	MOVQ OUT, (lane__size*k+lane_out)(BX); \
	MOVQ NEXT(k), AX; \
	MOVQ AX, (lane__size*k+lane_next)(BX)

// EMIT writes the code in BX, and keeps the byte after it if that code is the escape.
#define EMIT(OUT) \
	MOVB BX, (OUT); \
	CMPB BX, $const_escapeCode; \
	SBBQ $-2, OUT

// STEP encodes one symbol without regard to the string's end, and leaves its length in CX.
#define STEP(k, IN, OUT, atEnd) \
	MOVQ (IN), AX; \
	IMUL3L $const_longHash, AX, CX; \
	MOVWLZX AX, BX; \
	SHRL $22, CX; \
	MOVWLZX matcher_short(DX)(BX*2), BX; \
	MOVB AX, 1(OUT); \
	ANDQ matcher_longMask(DX)(CX*8), AX; \
	CMPQ AX, matcher_longBytes(DX)(CX*8); \
	CMOVLEQ matcher_long(DX)(CX*2), BX; \
	MOVBLZX BH, CX; \
	ADDQ CX, IN; \
	EMIT(OUT); \
	CMPQ IN, END(k); \
	JAE atEnd

// AT_END takes back a symbol that ran past the end, in favour of a single byte, and moves on to the next string.
#define AT_END(k, IN, OUT, ended, resume) \
	JEQ ended; \
	SUBQ CX, IN; \
	DECQ OUT; \
	MOVBLZX (IN), AX; \
	MOVWLZX matcher_single(DX)(AX*2), BX; \
	EMIT(OUT); \
	INCQ IN; \
	CMPQ IN, END(k); \
	JCS resume; \
ended: \
	MOVQ NEXT(k), AX; \
	MOVQ ends+40(FP), BX; \
	MOVQ OUT, CX; \
	SUBQ out+24(FP), CX; \
	MOVQ CX, (BX)(AX*8); \
	INCQ AX; \
	MOVQ AX, NEXT(k); \
	CMPQ AX, LAST(k); \
	JEQ done; \
	FIND_END(k); \
	CMPQ IN, CX; \
	JEQ ended; \
	JMP resume

// func encodeLanes(m *matcher, lanes *[laneCount]lane, data, out *byte, offsets, ends *int)
TEXT ·encodeLanes(SB), NOSPLIT, $120-48
	MOVQ m+0(FP), DX
	LOAD(0, SI, DI)
	LOAD(1, R8, R9)
	LOAD(2, R10, R11)
	LOAD(3, R12, R13)
	LOAD(4, R14, R15)
	PCALIGN $32

lane0:
	STEP(0, SI, DI, atEnd0)

lane1:
	STEP(1, R8, R9, atEnd1)

lane2:
	STEP(2, R10, R11, atEnd2)

lane3:
	STEP(3, R12, R13, atEnd3)

lane4:
	STEP(4, R14, R15, atEnd4)
	JMP lane0

atEnd0:
	AT_END(0, SI, DI, ended0, lane1)

atEnd1:
	AT_END(1, R8, R9, ended1, lane2)

atEnd2:
	AT_END(2, R10, R11, ended2, lane3)

atEnd3:
	AT_END(3, R12, R13, ended3, lane4)

atEnd4:
	AT_END(4, R14, R15, ended4, lane0)

done:
	SAVE(0, SI, DI)
	SAVE(1, R8, R9)
	SAVE(2, R10, R11)
	SAVE(3, R12, R13)
	SAVE(4, R14, R15)
	RET
