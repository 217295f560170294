package parquet

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/dataset/internal/parquet/thrift"
)

// conversion turns physical values into as many Arrow values.
type conversion func(dst, src []byte) error

// conversionOf returns nil if a leaf of fixed width has the same bytes in Parquet as in Arrow.
func conversionOf(leaf *node) conversion {
	from, to := physicalWidth(leaf.element), slotBytes(leaf.field.Type)
	switch id := leaf.field.Type.ID(); {
	case leaf.element.Type == thrift.Int96:
		unit := leaf.field.Type.(*arrow.TimestampType).Unit
		return func(dst, src []byte) error { return convertInt96(arrow.GetData[int64](dst), src, unit) }
	case arrow.IsDecimal(id) && leaf.element.Type == thrift.FixedLenByteArray:
		return func(dst, src []byte) error {
			for ; len(src) > 0; dst, src = dst[to:], src[from:] {
				if err := convertDecimal(dst[:to], src[:from]); err != nil {
					return err
				}
			}
			return nil
		}
	case arrow.IsDecimal(id) && from == 4:
		return func(dst, src []byte) error { return widen(dst, arrow.GetData[int32](src), to/8) }
	case arrow.IsDecimal(id) && from == 8:
		return func(dst, src []byte) error { return widen(dst, arrow.GetData[int64](src), to/8) }
	case id == arrow.INT8 || id == arrow.UINT8:
		return narrow[uint8]
	case id == arrow.INT16 || id == arrow.UINT16:
		return narrow[uint16]
	}
	return nil
}

func narrow[T uint8 | uint16](dst, src []byte) error {
	out := arrow.GetData[T](dst)
	for i, v := range arrow.GetData[uint32](src) {
		out[i] = T(v)
	}
	return nil
}

func widen[T int32 | int64](dst []byte, src []T, words int) error {
	out := arrow.GetData[int64](dst)
	for i, v := range src {
		out[i*words] = int64(v)
		for word := 1; word < words; word++ {
			out[i*words+word] = int64(v) >> 63
		}
	}
	return nil
}

var errDecimal = errors.New("a decimal is empty or too wide for its precision")

// convertDecimal turns a big-endian integer of any length into a little-endian one that fills dst.
func convertDecimal(dst, src []byte) error {
	if len(src) == 0 {
		return errDecimal
	}
	sign := byte(int8(src[0]) >> 7)
	for ; len(src) > len(dst); src = src[1:] {
		if src[0] != sign || byte(int8(src[1])>>7) != sign {
			return errDecimal
		}
	}
	for i := 0; i < len(dst); i += 8 {
		binary.LittleEndian.PutUint64(dst[i:], uint64(int8(sign)))
	}
	for i, b := range src {
		dst[len(src)-1-i] = b
	}
	return nil
}

// convertInt96 reads the nanoseconds into a day, and the Julian day. It neither wraps nor rounds.
func convertInt96(dst []int64, src []byte, unit arrow.TimeUnit) error {
	const unixEpoch, secondsPerDay = 2440588, 24 * 60 * 60
	tick := int64(unit.Multiplier())
	perSecond := int64(time.Second) / tick
	for i := range dst {
		nanos, day := int64(binary.LittleEndian.Uint64(src[12*i:])), int64(int32(binary.LittleEndian.Uint32(src[12*i+8:])))
		if day == 0 && nanos == 0 { // Parquet C++ reads this as the epoch.
			day = unixEpoch
		}
		instant := time.Unix((day-unixEpoch)*secondsPerDay, nanos)
		seconds, fraction := instant.Unix(), int64(instant.Nanosecond())
		if fraction%tick != 0 {
			return fmt.Errorf("the INT96 timestamp %s is too precise for timestamp[%s]", instant.UTC().Format(time.RFC3339Nano), unit)
		}
		// Below the epoch, count from the next second, so that the earliest instants stay in range.
		if fraction /= tick; seconds < 0 && fraction > 0 {
			seconds, fraction = seconds+1, fraction-perSecond
		}
		if fraction >= 0 && seconds > (math.MaxInt64-fraction)/perSecond || fraction <= 0 && seconds < (math.MinInt64-fraction)/perSecond {
			return fmt.Errorf("the INT96 timestamp %s is out of the range of timestamp[%s]; declare the column with a coarser unit in the source's schema",
				instant.UTC().Format(time.DateOnly), unit)
		}
		dst[i] = seconds*perSecond + fraction
	}
	return nil
}
