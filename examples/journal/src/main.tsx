import { AudioLines, BookOpen, ChartSpline, LoaderCircle, X } from "lucide-preact";
import { type JSX, render } from "preact";
import { fileProgress, recording, resumeImports } from "./capture.js";
import { FileProgressBar, RecordingBar } from "./components/capture.js";
import { completeErasure, readConsent } from "./consent.js";
import { MemoScreen } from "./screens/memo.js";
import { MemosScreen } from "./screens/memos.js";
import { TrendScreen } from "./screens/trend.js";
import { VoiceScreen } from "./screens/voice.js";
import { WelcomeScreen } from "./screens/welcome.js";
import { message, notifyChange, route, showError, useQuery } from "./state.js";
import { preventTapThrough } from "./taps.js";

const TABS = [
  { path: "", name: "Journal", Icon: BookOpen, Screen: MemosScreen },
  { path: "trend", name: "Trend", Icon: ChartSpline, Screen: TrendScreen },
  { path: "voice", name: "Your voice", Icon: AudioLines, Screen: VoiceScreen },
];

function App(): JSX.Element {
  const consent = useQuery(readConsent);
  return (
    <>
      <div role="alert" class="banner" hidden={!message.value}>
        <p>{message.value}</p>
        <button class="icon" aria-label="Dismiss" onClick={() => (message.value = "")}>
          <X />
        </button>
      </div>
      {consent === "none" && <WelcomeScreen />}
      {consent === "given" && <Journal />}
      {consent === "erasing" && (
        <main>
          <div class="empty" role="status">
            <LoaderCircle class="spin" />
            <h2>Erasing everything…</h2>
          </div>
        </main>
      )}
    </>
  );
}

function Journal(): JSX.Element {
  const [path, memoId] = route.value.split("/");
  const currentTab = TABS.find((tab) => tab.path === path) ?? TABS[0];
  return (
    <>
      {path === "memo" ? <MemoScreen id={memoId} key={memoId} /> : <currentTab.Screen />}
      <BottomBar currentPath={currentTab.path} />
    </>
  );
}

function BottomBar({ currentPath }: { currentPath: string }): JSX.Element {
  if (recording.value) return <RecordingBar {...recording.value} />;
  return (
    <>
      {fileProgress.value && <FileProgressBar {...fileProgress.value} />}
      <nav class="bottom-bar">
        {TABS.map((tab) => (
          <a href={`#${tab.path}`} aria-current={tab.path === currentPath && "page"}>
            <tab.Icon />
            {tab.name}
          </a>
        ))}
      </nav>
    </>
  );
}

preventTapThrough();
render(<App />, document.body);
void completeErasure().then(resumeImports).catch(showError).then(notifyChange);
