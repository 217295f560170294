package pipeline

import (
	"errors"
	"net/url"
	"regexp"
)

// Command declares one of a worker's transforms: a child process, or a built-in one. Exactly one field is set.
// Only workers see it.
type Command struct {
	// Command is the program and its arguments. No shell is involved.
	Command []string `json:"command"`
	// OpenAIEmbeddings turns text into vectors.
	OpenAIEmbeddings *Endpoint `json:"openai_embeddings,omitempty"`
	// OpenAIChat asks a language model about each row.
	OpenAIChat *Endpoint `json:"openai_chat,omitempty"`
}

// Endpoint is a server that speaks OpenAI's protocol.
type Endpoint struct {
	// BaseURL is required, as in "https://api.openai.com/v1".
	BaseURL string `json:"base_url"`
	// APIKeyEnv names the worker's environment variable that holds the key. Without it, no key is sent.
	APIKeyEnv string `json:"api_key_env,omitempty"`
	// RequestsPerMinute and TokensPerMinute pace the calls of each worker. The default is no limit.
	RequestsPerMinute int64 `json:"requests_per_minute,omitempty"`
	TokensPerMinute   int64 `json:"tokens_per_minute,omitempty"`
}

var variableName = regexp.MustCompile(`^([A-Za-z_][A-Za-z0-9_]*)?$`)

func (c Command) check(key string) error {
	switch {
	case c.OpenAIEmbeddings != nil && c.OpenAIChat != nil, c.Command != nil && (c.OpenAIEmbeddings != nil || c.OpenAIChat != nil):
		return &Error{Key: key, Err: errors.New("give only one of command, openai_embeddings and openai_chat")}
	case c.OpenAIEmbeddings != nil:
		return c.OpenAIEmbeddings.check(key + ".openai_embeddings")
	case c.OpenAIChat != nil:
		return c.OpenAIChat.check(key + ".openai_chat")
	case len(c.Command) == 0 || c.Command[0] == "":
		return &Error{Key: key, Err: errors.New("command is required, as in [python3, model.py], or else openai_embeddings or openai_chat with a base_url")}
	}
	return nil
}

// check quotes no value, in case a key was put there.
func (e Endpoint) check(key string) error {
	mistake := func(name, message string) error { return &Error{Key: key + "." + name, Err: errors.New(message)} }
	base, err := url.Parse(e.BaseURL)
	switch {
	case e.BaseURL == "":
		return mistake("base_url", "is required, as in https://api.openai.com/v1")
	case err != nil || base.Scheme != "http" && base.Scheme != "https" || base.Hostname() == "":
		return mistake("base_url", "must be an http or https URL, as in http://127.0.0.1:8080/v1")
	case base.User != nil:
		return mistake("base_url", "must hold no credentials: name the key's variable in api_key_env")
	case !variableName.MatchString(e.APIKeyEnv):
		return mistake("api_key_env", "must be the name of an environment variable, as in OPENAI_API_KEY, and not the key")
	}
	return nil
}
