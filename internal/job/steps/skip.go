package steps

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"math/bits"
	"slices"
	"sync"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/ipc"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/job/steps/fatal"
)

// Under on_error: skip or error_column, a broken transform looks like a run of bad rows. Two things tell them apart.
// A transform that has worked on this worker is shown a row that it accepted before.
// One that never has is given single rows from all over the batch, until one works or patience runs out.
const (
	recheckEvery = 16 // failed calls in a row

	minRowsTried = 3 // by the run that gives up
	patienceRows = 8
	patienceTime = 30 * time.Second
	maxRowsTried = 100_000
	// Failures this slow are timeouts, and are not worth retrying.
	hopelessTime = 10 * time.Minute
)

// health is what a worker knows of whether a model works.
type health struct {
	mu        sync.Mutex
	knownGood []byte // an IPC stream of one row that it accepted
	// What failed before the first success.
	rowsFailed int
	timeFailed time.Duration
}

func (h *health) goodRow() []byte {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.knownGood
}

func (h *health) remember(batch arrow.RecordBatch, accepted int64) error {
	row := batch.NewSlice(accepted, accepted+1)
	defer row.Release()
	var stream bytes.Buffer
	writer := ipc.NewWriter(&stream, ipc.WithSchema(row.Schema()))
	if err := cmp.Or(writer.Write(row), writer.Close()); err != nil {
		return err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.knownGood = stream.Bytes()
	return nil
}

// noteFailure counts a row that failed alone, and returns an error when it is time to give up.
func (h *health) noteFailure(cause error, isNew bool, spent time.Duration, triedByRun int64) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if isNew {
		h.rowsFailed++
	}
	h.timeFailed += spent
	hopeless := h.timeFailed >= hopelessTime && spent >= patienceTime
	exhausted := h.rowsFailed >= patienceRows && h.timeFailed >= patienceTime || h.rowsFailed >= maxRowsTried
	if h.knownGood != nil || triedByRun < minRowsTried || !hopeless && !exhausted {
		return nil
	}
	// The cause is only quoted, so that the shard is retried: by then another may have shown that the transform works.
	err := fmt.Errorf("failed on every row that it was given (%d, each tried alone), so it is taken to be broken; the last error: %s",
		h.rowsFailed, cause.Error())
	if hopeless {
		return failure.Transform.Wrap(err)
	}
	return err
}

// search narrows one batch down to its bad rows.
type search struct {
	*pieces
	problems map[int32]error

	streak int // of failed calls
}

// askSkipping is for a step that tolerates bad rows. It returns why each failed, beside the others' outputs.
func (m *mapper) askSkipping(input arrow.RecordBatch) (answer, map[int32]error, error) {
	s := search{pieces: m.newPieces(input), problems: map[int32]error{}}
	defer s.release()
	// Halving repeats a batch's call, so only the rows that fail alone are retried.
	if err := s.narrow(firstIndices(int(input.NumRows()))); err != nil {
		return answer{}, nil, err
	}
	if err := s.retry(); err != nil {
		return answer{}, nil, err
	}
	// A transform that broke partway through the batch fails on everything from there to its end.
	if err := s.recheck(); err != nil {
		return answer{}, nil, err
	}
	if len(s.problems) > 0 {
		first := s.problems[slices.Min(slices.Collect(maps.Keys(s.problems)))]
		m.model.badRows.Do(func() { m.model.log.Warn("A row failed, and the step goes on: " + first.Error()) })
	}
	result, err := s.joined()
	return result, s.problems, err
}

// retry gives the rows that failed alone their further attempts. They share each pause, so that many cost no more time than one.
func (s *search) retry() error {
	pauses := s.pauses()
	for left := s.call.Attempts - 1; left > 0; left-- {
		rows := slices.DeleteFunc(slices.Sorted(maps.Keys(s.problems)), func(row int32) bool { return isPermanent(s.problems[row]) })
		if len(rows) == 0 {
			break
		}
		err := s.sleep(pauses.NextBackOff())
		if err == nil && left == 1 { // an outage must not use up a row's last attempt
			err = s.recheck()
		}
		for i := 0; err == nil && i < len(rows); i++ {
			_, err = s.try(rows[i : i+1])
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *search) narrow(rows []int32) error {
	if len(rows) == 0 {
		return nil
	}
	if ok, err := s.try(rows); ok || err != nil || len(rows) == 1 {
		return err
	}
	if s.model.health.goodRow() == nil {
		untried, err := s.probe(rows)
		if err != nil {
			return err
		}
		rows = untried
	}
	if err := s.narrow(rows[:len(rows)/2]); err != nil {
		return err
	}
	return s.narrow(rows[len(rows)/2:])
}

// probe tries rows alone, each far from those before it, until the transform is seen to work. It returns the others.
func (s *search) probe(rows []int32) ([]int32, error) {
	order := firstIndices(len(rows))
	slices.SortFunc(order, func(a, b int32) int { return cmp.Compare(bits.Reverse32(uint32(a)), bits.Reverse32(uint32(b))) })
	for ; len(order) > 0 && s.model.health.goodRow() == nil; order = order[1:] {
		if _, err := s.try(rows[order[0] : order[0]+1]); err != nil {
			return nil, err
		}
	}
	slices.Sort(order)
	for i, index := range order {
		order[i] = rows[index]
	}
	return order, nil
}

// try makes one call, and records its outputs, or the problem of a row that failed alone. An error ends the run.
func (s *search) try(rows []int32) (ok bool, err error) {
	spent, err := s.askFor(rows)
	if err == nil {
		delete(s.problems, rows[0])
		sent := slices.IndexFunc(rows, func(row int32) bool { return !s.model.isBlank(s.input, int(row)) })
		if sent < 0 {
			return true, nil
		}
		if s.streak = 0; s.succeeded.CompareAndSwap(false, true) {
			return true, s.model.health.remember(s.input, int64(rows[sent]))
		}
		return true, nil
	}
	if fatal.Is(err) || s.run.ctx.Err() != nil {
		return false, err
	}
	s.streak++
	if len(rows) == 1 {
		isNew := s.problems[rows[0]] == nil
		if s.problems[rows[0]] = err; isNew {
			s.failedAlone.Add(1)
		}
		if err := s.model.health.noteFailure(err, isNew, spent, s.failedAlone.Load()); err != nil {
			return false, err
		}
	}
	if s.streak >= recheckEvery || s.streak >= minRowsTried && spent >= patienceTime {
		return false, s.recheck()
	}
	return false, nil
}

// recheck fails if the last call failed, and the transform no longer accepts a row that it once did.
func (s *search) recheck() error {
	good, streak := s.model.health.goodRow(), s.streak
	if s.streak = 0; good == nil || streak == 0 {
		return nil
	}
	stream, err := ipc.NewReader(bytes.NewReader(good), ipc.WithBodySizeLimit(0))
	if err != nil {
		return err
	}
	defer stream.Release()
	stored, err := stream.Read()
	if err != nil {
		return err
	}
	row, err := arrowx.Conform(nil, stored, s.inputs)
	if err != nil {
		return err
	}
	defer row.Release()
	result, _, err := s.newCaller().insist(row) // its ID may be that of a row of this batch
	result.Release()
	if err != nil {
		return fmt.Errorf("has stopped working: it now fails on a row that it accepted before: %s", err.Error())
	}
	return nil
}
