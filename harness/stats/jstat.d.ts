declare module 'jstat' {
  const jstat: {
    beta: { inv(p: number, alpha: number, beta: number): number }
    studentt: { inv(p: number, degreesOfFreedom: number): number }
    normal: {
      inv(p: number, mean: number, sd: number): number
      cdf(x: number, mean: number, sd: number): number
    }
  }
  export default jstat
}
