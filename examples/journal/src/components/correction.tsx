import type { JSX } from "preact";
import { useState } from "preact/hooks";
import type { Correction, Scale } from "voicekin";
import type { Sentence } from "../database.js";
import { formatScore, SCALES } from "../format.js";
import { attributeSentences, correctSentence } from "../journal.js";
import { runAction } from "../state.js";
import { Dialog } from "./dialog.js";
import { getEmotionStyle } from "./scores.js";

export function CorrectionDialog({ sentence, onClose }: { sentence: Sentence; onClose: () => void }): JSX.Element {
  const { segment } = sentence;
  const [changes, setChanges] = useState<Correction>({});
  const values = { ...segment, ...changes };
  const correction = { ...sentence.correction, ...changes };
  /** A new emotion sets the scales that the user has given no value for. */
  const followsEmotion = (scale: Scale): boolean => Boolean(changes.emotion) && correction[scale] === undefined;
  const submit = (action: () => Promise<void>): void => {
    onClose();
    void runAction(action);
  };
  return (
    <Dialog title="How did you sound?" onClose={onClose}>
      <p class="muted">Pick a word, move the sliders, or both. Similar sentences will learn from it.</p>
      <div class="chips">
        {Object.keys(segment.probabilities ?? {}).map((emotion) => (
          <button
            class="emotion"
            style={getEmotionStyle(emotion)}
            aria-pressed={emotion === values.emotion}
            onClick={() => setChanges({ ...changes, emotion })}
          >
            {emotion}
          </button>
        ))}
      </div>
      {SCALES.filter(({ scale }) => segment[scale] !== null).map(({ scale, name, low, high }) => (
        <div class={followsEmotion(scale) ? "slider automatic" : "slider"}>
          <span>{low}</span>
          <b>
            {name} {followsEmotion(scale) ? "(auto)" : formatScore(values[scale] ?? 0)}
          </b>
          <span>{high}</span>
          <input
            type="range"
            aria-label={name}
            min={-1}
            max={1}
            step={0.05}
            value={values[scale] ?? 0}
            onInput={(event) => setChanges({ ...changes, [scale]: event.currentTarget.valueAsNumber })}
          />
        </div>
      ))}
      <div class="buttons">
        {sentence.corrected && <button onClick={() => submit(() => correctSentence(sentence))}>Undo correction</button>}
        <button onClick={() => submit(() => attributeSentences([sentence], false))}>This is not me</button>
        <button
          class="primary"
          disabled={!Object.keys(changes).length}
          onClick={() => submit(() => correctSentence(sentence, correction))}
        >
          Save
        </button>
      </div>
    </Dialog>
  );
}
