// Decodes AAC where WebCodecs has no audio decoder, as in Safari before 26. Web Audio is not available in workers.

export async function decodeWithWebAudio(file: ArrayBuffer, sampleRate: number): Promise<Float32Array[]> {
  const buffer = await new OfflineAudioContext(1, 1, sampleRate).decodeAudioData(file);
  return Array.from({ length: buffer.numberOfChannels }, (_, channel) => buffer.getChannelData(channel));
}
