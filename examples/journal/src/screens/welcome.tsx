import { AudioLines, LockKeyhole, Send } from "lucide-preact";
import type { JSX } from "preact";
import { giveConsent } from "../consent.js";
import { runAction } from "../state.js";

export function WelcomeScreen(): JSX.Element {
  return (
    <main class="welcome">
      <img src="icon.svg" alt="" />
      <h1>A journal that hears how you sound</h1>
      <ul>
        <li>
          <AudioLines />
          <p>
            <b>It estimates emotion from your voice.</b> That is how you sound, not what you feel, and it can be wrong.
          </p>
        </li>
        <li>
          <LockKeyhole />
          <p>
            <b>Your memos stay on this device,</b> along with their results and a sketch of your voice. Erase them at
            any time.
          </p>
        </li>
        <li>
          <Send />
          <p>
            <b>Nothing is sent unless you personalize.</b> That sends statistics of your voice, and never any sound.
          </p>
        </li>
      </ul>
      <button class="primary" onClick={() => void runAction(giveConsent)}>
        I agree, start my journal
      </button>
      <p class="caption">For your own use. It is not medical advice, and not for judging people at work or school.</p>
    </main>
  );
}
