//go:build !purego

#include "go_asm.h"
#include "textflag.h"

// func findEntries(d *Decoder, codes *byte, n int, escaped int) bool
TEXT ·findEntries(SB), NOSPLIT, $0-33
	MOVQ    d+0(FP), DI
	ADDQ    $Decoder_entries, DI
	MOVQ    codes+8(FP), SI
	MOVQ    n+16(FP), CX
	MOVQ    escaped+24(FP), AX
	SHRQ    $8, AX
	NEGB    AX
	MOVQ    AX, X5 // 255 in the low byte if the last code was 255
	PCMPEQB X7, X7 // 255 in every byte
	PXOR    X6, X6 // not zero once a 255 has followed another
	PXOR    X4, X4 // one more than the highest code, apart from 255 and escaped bytes

loop:
	MOVOU     (SI), X0
	MOVO      X0, X2
	PCMPEQB   X7, X2
	MOVO      X2, X1
	PSLLDQ    $1, X1
	POR       X5, X1 // marks the codes that follow a 255
	MOVO      X2, X5
	PSRLDQ    $15, X5
	PAND      X1, X2
	POR       X2, X6
	MOVO      X0, X2
	PSUBB     X7, X2
	PSUBUSB   X1, X2
	PMAXUB    X2, X4
	PXOR      X3, X3
	PSUBB     X1, X3 // each entry's high byte
	MOVO      X0, X2
	PUNPCKLBW X3, X0
	PUNPCKHBW X3, X2
	MOVOU     X0, (DI)
	MOVOU     X2, 16(DI)
	ADDQ      $16, SI
	ADDQ      $32, DI
	SUBQ      $16, CX
	JNZ       loop

	MOVQ       d+0(FP), DI
	MOVQ       $0x0101010101010101, AX
	IMULQ      Decoder_count(DI), AX
	MOVQ       AX, X0
	PUNPCKLQDQ X0, X0
	PSUBUSB    X0, X4
	POR        X4, X6
	PXOR       X0, X0
	PCMPEQB    X0, X6
	PMOVMSKB   X6, AX
	CMPL       AX, $0xffff
	SETEQ      ret+32(FP)
	RET

#define LOAD(offset, symbol, length) \
	MOVWLZX offset(SI), length                    \
	MOVQ    Decoder_symbols(DX)(length*8), symbol \
	MOVBLZX Decoder_lengths(DX)(length*1), length

#define STORE(offset, symbol, length) \
	MOVQ symbol, (DI)(AX*1) \
	ADDQ length, AX

#define EACH(step) \
	step(0, X0, BX)   \
	step(2, X1, R8)   \
	step(4, X2, R9)   \
	step(6, X3, R10)  \
	step(8, X4, R11)  \
	step(10, X5, R12) \
	step(12, X6, R13) \
	step(14, X7, R14)

#define STORE_AND_LOAD(offset, symbol, length) \
	STORE(offset, symbol, length) \
	LOAD((offset+16), symbol, length)

// Each symbol is loaded eight steps before it is stored. Processors that do not let a load pass a store
// with an unknown address, as in many virtual machines, would otherwise wait for every length in turn.
//
// func copyEntries(d *Decoder, dst *byte, n int) int
TEXT ·copyEntries(SB), NOSPLIT, $0-32
	MOVQ d+0(FP), DX
	MOVQ dst+8(FP), DI
	LEAQ Decoder_entries(DX), SI
	XORQ AX, AX
	XORQ CX, CX
	MOVQ n+16(FP), R15
	SHRQ $3, R15
	DECQ R15
	EACH(LOAD)
	PCALIGN $32

loop:
	MOVW AX, Decoder_starts(DX)(CX*2)
	EACH(STORE_AND_LOAD)
	ADDQ $16, SI
	INCQ CX
	CMPQ CX, R15
	JNE  loop

	MOVW AX, Decoder_starts(DX)(CX*2)
	EACH(STORE)
	MOVQ AX, ret+24(FP)
	RET
