package models

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/job/steps/builtin"
	"github.com/lanceflow/lanceflow/pipeline"
)

// These guess at tokens until the reply has counted them.
const (
	tokensPerImage  = 1000
	tokensPerAnswer = 100
)

type chat struct{ *client }

// Chat returns the transform openai_chat.
func Chat(endpoint pipeline.Endpoint) builtin.Transform { return chat{newClient(endpoint)} }

// asker is the transform for one step. Each batch is one row.
type asker struct {
	*client
	params  params
	prompt  *prompt
	outputs *arrow.Schema
	schema  json.RawMessage
	// isVerbatim stores the answer as it is, in the one output.
	isVerbatim bool
}

type object = map[string]any

// Bind implements [builtin.Transform].
func (t chat) Bind(step *pipeline.Map, inputs []arrow.Field, outputs *arrow.Schema) (_ *builtin.Bound, err error) {
	a := &asker{client: t.client, outputs: outputs}
	if a.params, err = parseParams(step.Params, "system"); err != nil {
		return nil, err
	}
	if a.prompt, err = parsePrompt(a.params.Prompt, inputs, true); err != nil {
		return nil, err
	}
	if step.BatchSize > 1 {
		return nil, errors.New("batch_size does not apply, since each row is one request; set concurrency for more at once")
	}
	if outputs.NumFields() == 0 {
		return nil, errors.New("outputs are required, and say what the model is asked for")
	}
	if a.schema, err = objectSchema(outputs.Fields()); err != nil {
		return nil, fmt.Errorf("outputs: %w", err)
	}
	a.isVerbatim = a.params.removes("response_format") && outputs.NumFields() == 1 && isText(outputs.Field(0).Type)
	return &builtin.Bound{Call: a.call, BatchRows: 1, Concurrency: defaultConcurrency, IsBlank: a.prompt.isBlank}, t.err
}

func (a *asker) call(ctx context.Context, batch arrow.RecordBatch) (arrow.RecordBatch, error) {
	if a.prompt.isBlank(batch, 0) {
		return answerRow(a.outputs, nil)
	}
	text, err := a.ask(ctx, batch)
	if err != nil {
		return nil, err
	}
	if a.isVerbatim {
		return answerRow(a.outputs, object{a.outputs.Field(0).Name: text})
	}
	// These failures are not permanent, since a model may do better when it is asked again.
	answer, err := parseAnswer(text)
	if err != nil {
		return nil, fmt.Errorf("the answer is not a JSON object: %s", a.quote(text))
	}
	row, err := answerRow(a.outputs, answer)
	if err != nil {
		return nil, fmt.Errorf("the answer does not fit the outputs: %w: %s", err, a.quote(text))
	}
	return row, nil
}

func (a *asker) ask(ctx context.Context, row arrow.RecordBatch) (string, error) {
	content, tokens, err := a.content(row)
	if err != nil {
		return "", err
	}
	messages := []object{{"role": "system", "content": a.params.System}, {"role": "user", "content": content}}
	if a.params.System == "" {
		messages = messages[1:]
	}
	format := object{"type": "json_schema", "json_schema": object{"name": "row", "strict": true, "schema": a.schema}}
	var reply struct {
		usage
		Choices []struct {
			FinishReason string `json:"finish_reason"`
			Message      struct {
				Content string `json:"content"`
				Refusal string `json:"refusal"`
			} `json:"message"`
		} `json:"choices"`
	}
	if err := a.post(ctx, "chat/completions", a.params.request(object{"messages": messages, "response_format": format}), tokens, &reply); err != nil {
		return "", err
	}
	if len(reply.Choices) == 0 {
		return "", fmt.Errorf("%s returned no choice of answer", a.shown)
	}
	switch choice := reply.Choices[0]; {
	case choice.Message.Refusal != "":
		return "", badRow("the model refused: %s", a.quote(choice.Message.Refusal))
	case choice.FinishReason == "content_filter":
		return "", badRow("the answer was withheld by a content filter")
	case choice.FinishReason == "length":
		return "", badRow("the answer was cut off at the limit of tokens; raise max_completion_tokens or max_tokens in params.body")
	case choice.Message.Content == "":
		return "", errors.New("the answer is empty")
	default:
		return choice.Message.Content, nil
	}
}

// content returns the user's message and a guess at the request's tokens. Without images it is a string, which every server takes.
func (a *asker) content(row arrow.RecordBatch) (content any, tokens int64, err error) {
	text := a.prompt.text(row, 0)
	tokens = int64(len(a.params.System)+len(text)+len(a.schema))/bytesPerToken + tokensPerAnswer
	var images []object
	for _, column := range a.prompt.images {
		for _, image := range imagesIn(row.Column(column), 0) {
			mediaType := http.DetectContentType(image)
			if !strings.HasPrefix(mediaType, "image/") {
				return nil, 0, badRow("the input %q is binary, and so must be an image (JPEG, PNG, WebP, GIF or BMP), but it looks like %s", row.ColumnName(column), mediaType)
			}
			url := "data:" + mediaType + ";base64," + base64.StdEncoding.EncodeToString(image)
			images, tokens = append(images, object{"type": "image_url", "image_url": object{"url": url}}), tokens+tokensPerImage
		}
	}
	switch {
	case images == nil:
		return text, tokens, nil
	case text == "":
		return images, tokens, nil
	}
	return append([]object{{"type": "text", "text": text}}, images...), tokens, nil
}
