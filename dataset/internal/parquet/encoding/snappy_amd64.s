//go:build !purego

#include "go_asm.h"
#include "textflag.h"

#define IN SI
#define OUT DI
#define TAG AX
#define LENGTH DX
#define OFFSET R12
#define FROM R13
#define OUT_START R8
#define OUT_LIMIT R9
#define IN_LIMIT R10
#define TAGS R11

#define MOVE16(at) MOVOU at(FROM), X0; MOVOU X0, at(OUT)

// func decodeShortTags(dst []byte, done int, src []byte) (nowDone, used int)
TEXT ·decodeShortTags(SB), NOSPLIT, $0-72
	MOVQ dst_base+0(FP), OUT_START
	MOVQ dst_len+8(FP), OUT_LIMIT
	LEAQ -const_kernelMargin(OUT_START)(OUT_LIMIT*1), OUT_LIMIT
	MOVQ done+24(FP), OUT
	ADDQ OUT_START, OUT
	MOVQ src_base+32(FP), IN
	MOVQ src_len+40(FP), IN_LIMIT
	LEAQ -const_kernelMargin(IN)(IN_LIMIT*1), IN_LIMIT
	LEAQ ·snappyTags(SB), TAGS
	MOVBLZX (IN), TAG

	PCALIGN $32
next:
	CMPQ IN, IN_LIMIT
	JAE  stop
	CMPQ OUT, OUT_LIMIT
	JAE  stop

	MOVWLZX tagInfo_length(TAGS)(TAG*8), LENGTH
	MOVWLZX 1(IN), OFFSET
	ANDL    tagInfo_mask(TAGS)(TAG*8), OFFSET // The upper half is already zero.
	MOVWLZX tagInfo_base(TAGS)(TAG*8), BX
	ADDL    BX, OFFSET
	MOVQ    OUT, FROM
	SUBQ    OFFSET, FROM
	CMPQ    FROM, OUT_START
	JLT     stop
	CMPL    OFFSET, LENGTH
	JB      overlap

	// Load the next tag from both of the places where it may be, and then choose.
	MOVL    TAG, CX
	SHRL    $2, CX
	ANDL    $3, TAG
	MOVBLZX 2(IN)(CX*1), BX
	LEAQ    2(IN)(CX*1), CX
	LEAQ    1(IN), OFFSET
	LEAQ    (OFFSET)(TAG*1), R14
	MOVBLZX 1(IN)(TAG*1), TAG
	CMOVLEQ BX, TAG
	CMOVQEQ CX, R14
	CMOVQEQ OFFSET, FROM
	MOVQ    R14, IN

	MOVOU (FROM), X0
	MOVOU 16(FROM), X1
	MOVOU X0, (OUT)
	MOVOU X1, 16(OUT)
	CMPL  LENGTH, $32
	JA    long
	ADDQ  LENGTH, OUT
	JMP   next

long:
	MOVE16(32)
	MOVE16(48)
	ADDQ LENGTH, OUT
	JMP  next

overlap:
	TESTL   OFFSET, OFFSET
	JZ      stop
	ANDL    $3, TAG
	LEAQ    1(IN)(TAG*1), IN
	MOVBLZX (IN), TAG
	ADDQ    OUT, LENGTH // now where the copy ends

	// Double the pattern until it fills a move, and then repeat it.
widen:
	CMPL OFFSET, $16
	JAE  repeat
	MOVE16(0)
	ADDQ OFFSET, OUT
	ADDL OFFSET, OFFSET
	JMP  widen

repeat:
	MOVE16(0)
	ADDQ $16, FROM
	ADDQ $16, OUT
	CMPQ OUT, LENGTH
	JB   repeat
	MOVQ LENGTH, OUT
	JMP  next

stop:
	SUBQ OUT_START, OUT
	MOVQ OUT, nowDone+56(FP)
	SUBQ src_base+32(FP), IN
	MOVQ IN, used+64(FP)
	RET
