package models

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"math"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/float16"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
)

// vector is one embedding. Nil stands for a null.
type vector []float32

// UnmarshalJSON takes numbers, or little-endian float32 in base64.
func (v *vector) UnmarshalJSON(data []byte) error {
	if data[0] != '"' {
		err := json.Unmarshal(data, (*[]float32)(v))
		if len(*v) > 0 && bytes.Contains(data, []byte("null")) { // how servers spell NaN, which would read as 0
			(*v)[0] = float32(math.NaN())
		}
		return err
	}
	var packed []byte
	if err := json.Unmarshal(data, &packed); err != nil || len(packed)%4 != 0 {
		return errors.New("an embedding is not float32 in base64")
	}
	*v = make(vector, len(packed)/4)
	for i := range *v {
		(*v)[i] = math.Float32frombits(binary.LittleEndian.Uint32(packed[4*i:]))
	}
	return nil
}

func (v vector) check() error {
	for _, x := range v {
		if math.IsNaN(float64(x)) || math.IsInf(float64(x), 0) {
			return badRow("the model returned a vector that holds NaN or infinity")
		}
	}
	return nil
}

func isVector(t arrow.DataType) bool {
	list, ok := t.(arrow.ListLikeType)
	return ok && (t.ID() == arrow.FIXED_SIZE_LIST || t.ID() == arrow.LIST || t.ID() == arrow.LARGE_LIST) && arrow.IsFloating(list.Elem().ID())
}

// vectorBatch rounds vectors to the one column of a schema.
func vectorBatch(schema *arrow.Schema, vectors []vector) arrow.RecordBatch {
	batch := array.NewRecordBuilder(memory.DefaultAllocator, schema)
	defer batch.Release()
	lists := batch.Field(0).(array.ListLikeBuilder)
	for _, v := range vectors {
		if v == nil {
			lists.AppendNull()
			continue
		}
		lists.Append(true)
		switch values := lists.ValueBuilder().(type) {
		case *array.Float32Builder:
			values.AppendValues(v, nil)
		case *array.Float64Builder:
			for _, x := range v {
				values.Append(float64(x))
			}
		case *array.Float16Builder:
			for _, x := range v {
				values.Append(float16.FromBits(arrowx.ToHalf(x)))
			}
		}
	}
	return batch.NewRecordBatch()
}
