package models

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/job/steps/builtin"
	"github.com/lanceflow/lanceflow/internal/job/steps/memo"
	"github.com/lanceflow/lanceflow/pipeline"
)

const (
	// defaultInputs is the batch that every known server accepts. The maxima are OpenAI's.
	defaultInputs    = 32
	maxInputs        = 2048
	maxRequestTokens = 300_000
)

type embeddings struct{ *client }

// Embeddings returns the transform openai_embeddings.
func Embeddings(endpoint pipeline.Endpoint) builtin.Transform { return embeddings{newClient(endpoint)} }

// embedder is the transform for one step.
type embedder struct {
	*client
	params  params
	prompt  *prompt
	outputs *arrow.Schema
	width   int // of a vector, or 0 for any
	owner   memo.Owner

	// A server is asked for base64, which is a quarter of the size, unless it has been seen to refuse that.
	takesBase64, refusesBase64 atomic.Bool

	mu sync.Mutex
	// tooLarge are the sizes of requests that were rejected although their parts were not.
	tooLarge []size
}

type size struct{ inputs, tokens int64 }

func (s size) covers(other size) bool { return s.inputs >= other.inputs && s.tokens >= other.tokens }

// embedded is what became of one row.
type embedded struct {
	vector vector
	err    error
}

// Bind implements [builtin.Transform].
func (t embeddings) Bind(step *pipeline.Map, inputs []arrow.Field, outputs *arrow.Schema) (_ *builtin.Bound, err error) {
	e := &embedder{client: t.client, outputs: outputs}
	if e.params, err = parseParams(step.Params, "dimensions"); err != nil {
		return nil, err
	}
	if e.prompt, err = parsePrompt(e.params.Prompt, inputs, false); err != nil {
		return nil, err
	}
	if outputs.NumFields() != 1 || !isVector(outputs.Field(0).Type) {
		return nil, errors.New(`outputs must be one column of vectors, as in {name: vector, type: "fixed_size_list<float32, 768>"}`)
	}
	e.width = int(e.params.Dimensions)
	if fixed, ok := outputs.Field(0).Type.(*arrow.FixedSizeListType); ok {
		if e.width != 0 && e.width != int(fixed.Len()) {
			return nil, fmt.Errorf("params.dimensions is %d, but the output is %s", e.width, arrowx.FormatType(fixed))
		}
		e.width = int(fixed.Len())
	}
	return &builtin.Bound{Call: e.call, BatchRows: defaultInputs, Concurrency: defaultConcurrency, IsBlank: e.prompt.isBlank}, t.err
}

// call remembers what became of each row, so that none is paid for twice when the steps repeat or halve the batch.
func (e *embedder) call(ctx context.Context, batch arrow.RecordBatch) (arrow.RecordBatch, error) {
	earlier := memo.Open[embedded](ctx, &e.owner, batch)
	vectors := make([]vector, batch.NumRows())
	var texts []string
	var rows []int
	for row := range vectors {
		if known, found := earlier.Results(row); found && known[0].err != nil {
			return nil, known[0].err
		} else if found {
			vectors[row] = known[0].vector
		} else if !e.prompt.isBlank(batch, row) {
			texts, rows = append(texts, e.prompt.text(batch, row)), append(rows, row)
		}
	}
	err := e.embed(ctx, texts, 0, func(i int, result embedded) {
		vectors[rows[i]] = result.vector
		earlier.SaveRow(rows[i], result)
	})
	if err != nil {
		return nil, err
	}
	return vectorBatch(e.outputs, vectors), nil
}

// embed halves what is too large or is rejected, and stops at the first failure. First numbers texts[0] for keep.
func (e *embedder) embed(ctx context.Context, texts []string, first int, keep func(int, embedded)) error {
	if len(texts) == 0 {
		return nil
	}
	whole := size{inputs: int64(len(texts))}
	for _, text := range texts {
		whole.tokens += int64(len(text))/bytesPerToken + 1
	}
	isTried := len(texts) == 1 || e.mayFit(whole)
	if isTried {
		vectors, err := e.request(ctx, texts, whole.tokens)
		if isRejection(err) && len(texts) == 1 {
			keep(first, embedded{err: err})
		}
		if !isRejection(err) || len(texts) == 1 {
			for i, vector := range vectors {
				result := embedded{vector, vector.check()}
				keep(first+i, result)
				err = cmp.Or(err, result.err)
			}
			return err
		}
	}
	half := len(texts) / 2
	if err := e.embed(ctx, texts[:half], first, keep); err != nil {
		return err
	}
	err := e.embed(ctx, texts[half:], first+half, keep)
	if err == nil && isTried {
		e.mu.Lock()
		defer e.mu.Unlock()
		e.tooLarge = append(slices.DeleteFunc(e.tooLarge, func(known size) bool { return known.covers(whole) }), whole)
	}
	return err
}

func (e *embedder) mayFit(s size) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return s.inputs <= maxInputs && s.tokens <= min(maxRequestTokens, cmp.Or(e.endpoint.TokensPerMinute, maxRequestTokens)) &&
		!slices.ContainsFunc(e.tooLarge, s.covers)
}

// request finds out, the first time, whether the server takes base64.
func (e *embedder) request(ctx context.Context, texts []string, tokens int64) ([]vector, error) {
	if _, isChosen := e.params.Body["encoding_format"]; isChosen || e.refusesBase64.Load() {
		return e.requestAs(ctx, texts, tokens, false)
	}
	vectors, err := e.requestAs(ctx, texts, tokens, true)
	if err == nil {
		e.takesBase64.Store(true)
	} else if isRejection(err) && !e.takesBase64.Load() {
		if vectors, err = e.requestAs(ctx, texts, tokens, false); err == nil {
			e.refusesBase64.Store(true)
		}
	}
	return vectors, err
}

func (e *embedder) requestAs(ctx context.Context, texts []string, tokens int64, asBase64 bool) ([]vector, error) {
	fields := map[string]any{"input": texts}
	if asBase64 {
		fields["encoding_format"] = "base64"
	}
	if e.params.Dimensions != 0 {
		fields["dimensions"] = e.params.Dimensions
	}
	var reply struct {
		usage
		Data []struct {
			Index     int    `json:"index"` // Gemini omits 0
			Embedding vector `json:"embedding"`
		} `json:"data"`
	}
	if err := e.post(ctx, "embeddings", e.params.request(fields), tokens, &reply); err != nil {
		return nil, err
	}
	if len(reply.Data) != len(texts) {
		return nil, fmt.Errorf("%s returned %d vectors for %d texts", e.shown, len(reply.Data), len(texts))
	}
	vectors := make([]vector, len(texts))
	for _, item := range reply.Data {
		switch got := len(item.Embedding); {
		case item.Index < 0 || item.Index >= len(texts) || vectors[item.Index] != nil:
			return nil, fmt.Errorf("%s returned the index %d twice, or out of range, for %d texts", e.shown, item.Index, len(texts))
		case got == 0:
			return nil, fmt.Errorf("%s returned an empty vector", e.shown)
		case e.params.Dimensions != 0 && got != e.width:
			return nil, hopeless("%s ignores params.dimensions: asked for %d, it returned %d", e.shown, e.width, got)
		case e.width != 0 && got != e.width:
			return nil, hopeless("the model %q returns vectors of %d, but the output is declared as %s", e.params.Model, got, arrowx.FormatType(e.outputs.Field(0).Type))
		}
		vectors[item.Index] = item.Embedding
	}
	return vectors, nil
}
