//go:build !purego

#include "textflag.h"

DATA lanes<>+0(SB)/8, $0x0706050403020100
GLOBL lanes<>(SB), RODATA|NOPTR, $8
DATA eight<>+0(SB)/4, $8
GLOBL eight<>(SB), RODATA|NOPTR, $4
DATA infinity<>+0(SB)/4, $0x7f800000
GLOBL infinity<>(SB), RODATA|NOPTR, $4

// ADD adds one dimension of a row to its 16 scores.
#define ADD(row, low, high) \
	VBROADCASTSS (row)(BX*4), Y10; \
	VFMADD231PS  Y8, Y10, low;     \
	VFMADD231PS  Y9, Y10, high

// KEEP keeps each lane's lowest score in best, and its centroid at a place on the stack.
#define KEEP(low, high, best, place) \
	VMOVUPS   place(SP), Y11;      \
	VCMPPS    $1, best, low, Y10;  \
	VBLENDVPS Y10, Y8, Y11, Y11;   \
	VMINPS    best, low, best;     \
	VCMPPS    $1, best, high, Y10; \
	VBLENDVPS Y10, Y9, Y11, Y11;   \
	VMINPS    best, high, best;    \
	VMOVUPS   Y11, place(SP)

// SPREAD leaves the least of from's lanes in all those of to.
#define SPREAD(least, from, to) \
	VPERM2F128 $1, from, from, Y2; \
	least      Y2, from, to;       \
	VPSHUFD    $0x4e, to, Y2;      \
	least      Y2, to, to;         \
	VPSHUFD    $0xb1, to, Y2;      \
	least      Y2, to, to

// STORE writes a row's match: the first centroid with the lowest score.
#define STORE(best, place, centroid, score) \
	SPREAD(VMINPS, best, Y0);   \
	VCMPPS $4, Y0, best, Y1;    \
	VPOR   place(SP), Y1, Y1;   \
	SPREAD(VPMINUD, Y1, Y1);    \
	VMOVSS X1, centroid(DI);    \
	VMOVSS X0, score(DI)

// func nearestFour(rows *float32, stride int, panels *float32, dims, count int, matches *[4]Match)
TEXT ·nearestFour(SB), NOSPLIT, $160-48
	MOVQ rows+0(FP), R8
	MOVQ stride+8(FP), AX
	LEAQ (R8)(AX*4), R9
	LEAQ (R9)(AX*4), R10
	LEAQ (R10)(AX*4), R11
	MOVQ panels+16(FP), SI
	MOVQ dims+24(FP), DX
	MOVQ count+32(FP), CX
	MOVQ matches+40(FP), DI

	VBROADCASTSS infinity<>(SB), Y12
	VMOVAPS      Y12, Y13
	VMOVAPS      Y12, Y14
	VMOVAPS      Y12, Y15
	VPXOR        Y0, Y0, Y0
	VMOVUPS      Y0, 0(SP)
	VMOVUPS      Y0, 32(SP)
	VMOVUPS      Y0, 64(SP)
	VMOVUPS      Y0, 96(SP)

	// 128(SP) numbers the next panel's first eight centroids.
	VPMOVZXBD lanes<>(SB), Y0
	VMOVUPS   Y0, 128(SP)

panel:
	VMOVUPS (SI), Y0
	VMOVUPS 32(SI), Y1
	VMOVAPS Y0, Y2
	VMOVAPS Y1, Y3
	VMOVAPS Y0, Y4
	VMOVAPS Y1, Y5
	VMOVAPS Y0, Y6
	VMOVAPS Y1, Y7
	ADDQ    $64, SI
	XORQ    BX, BX

dimension:
	VMOVUPS (SI), Y8
	VMOVUPS 32(SI), Y9
	ADD(R8, Y0, Y1)
	ADD(R9, Y2, Y3)
	ADD(R10, Y4, Y5)
	ADD(R11, Y6, Y7)
	ADDQ    $64, SI
	INCQ    BX
	CMPQ    BX, DX
	JLT     dimension

	VMOVUPS      128(SP), Y8
	VPBROADCASTD eight<>(SB), Y10
	VPADDD       Y10, Y8, Y9
	VPADDD       Y10, Y9, Y10
	VMOVUPS      Y10, 128(SP)
	KEEP(Y0, Y1, Y12, 0)
	KEEP(Y2, Y3, Y13, 32)
	KEEP(Y4, Y5, Y14, 64)
	KEEP(Y6, Y7, Y15, 96)
	DECQ         CX
	JNZ          panel

	STORE(Y12, 0, 0, 4)
	STORE(Y13, 32, 8, 12)
	STORE(Y14, 64, 16, 20)
	STORE(Y15, 96, 24, 28)
	VZEROUPPER
	RET
